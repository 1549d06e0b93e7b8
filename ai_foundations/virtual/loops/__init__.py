"""Follows a script to its end, and skips the iterations of its loops that only repeat.

One method serves every loop: the user's own, and those of `Trainer` and `generate`.

- `rewriting` makes each loop and each comparison report to us.
- `state` finds what a loop moves forward: counters, lists, and tensors that get longer.
- `pace` finds how fast these move, and how far it is to the next iteration that differs.
- `loop` moves them to that iteration. On the way it looks at the size of each batch.
"""

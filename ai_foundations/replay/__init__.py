"""One step of a transformer, replayed on tensors that have a shape and no values.

Each folder builds on those before it: `tape`, `network`, `layers`, `models`, `step`.
"""

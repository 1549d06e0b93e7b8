"""`from_pretrained` without the weights. The library's own loader runs, on a made-up checkpoint."""

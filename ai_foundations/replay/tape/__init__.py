"""PyTorch in miniature: tensors with a shape and no values, their operations, and autograd."""

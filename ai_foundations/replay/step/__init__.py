"""Simulates one training or inference step, on tensors that have a shape and no values."""

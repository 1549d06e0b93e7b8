"""What layers are built from: weights, linear modules, norms and attention, run on the tape."""

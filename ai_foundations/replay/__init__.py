"""One step of a model, replayed in plain Python, with the size of every tensor."""

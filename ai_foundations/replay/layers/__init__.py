"""The kinds of layer. Each is one object that gives its weights, its forward pass and its cache.

A tensor lives as long as the variable that holds it, so a forward pass here keeps the same
variables as its class in transformers.
"""

"""Keeps a run from changing files, starting programs or uploading."""

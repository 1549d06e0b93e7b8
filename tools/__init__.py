"""The authors' tools, which the wheel leaves out. Run each from the project's folder."""

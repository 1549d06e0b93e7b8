"""The virtual GPU. docs/virtual-gpu.md says how its parts fit together."""

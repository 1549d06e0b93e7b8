"""The virtual GPU. docs/architecture.md says how its parts fit together."""

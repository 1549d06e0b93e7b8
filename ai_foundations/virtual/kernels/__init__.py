"""Stand-ins for the GPU kernels of other libraries. Each allocates what the real one would."""

"""GPUs: their sizes, their attention kernels, the caching allocator, and whether a step fits."""

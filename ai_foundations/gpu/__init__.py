"""What the replay and the virtual GPU share: cards, kernels, the allocator and the verdict."""

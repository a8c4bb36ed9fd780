"""Running real Triton on a repository: one lifecycle, and the runtimes that it can start."""

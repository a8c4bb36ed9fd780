"""The machine that tritonbuild runs on: its files, caches and package tools. Knows nothing of Triton."""

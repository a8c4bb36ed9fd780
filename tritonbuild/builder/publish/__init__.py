"""Publishing checked models: writing their folders and configs, loading them in Triton, and moving them into place."""

"""From proven models to a repository: their folders and configs, the load check, and the swap."""

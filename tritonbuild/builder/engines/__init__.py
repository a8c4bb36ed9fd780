"""What runs a model in Triton. Each engine owns its precisions, its config and what it needs of a server."""

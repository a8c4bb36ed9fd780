"""What a model repository holds: signatures, configs, manifests, reports, and facts about Triton releases."""

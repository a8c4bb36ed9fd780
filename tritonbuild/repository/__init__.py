"""The contents of a model repository: signatures, configs, manifests and reports, plus data on Triton releases."""

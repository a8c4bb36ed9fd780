"""The engines that run a model in Triton. Each defines its precisions, its config and its server requirements."""

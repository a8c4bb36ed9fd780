"""The rules. Each takes a model and yields its faults."""

"""The rules. Each takes a model and its context, and yields faults. `table.py` lists them."""

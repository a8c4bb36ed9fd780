"""The rules of `check`. Each accepts a model and its context, and yields a `Fault` per problem. See `table.py`."""

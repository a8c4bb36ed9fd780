"""Checks whether two models return the same outputs.

In this package, a model is just a function from input tensors to output tensors. `comparator` compares outputs, and
`policy` defines the tolerances. `probes` generates the test inputs, `rows` detects whether the output for one row
depends on other rows in the batch, and `parity_check` combines these into the parity check of a build. See
docs/explanation/parity.md.
"""

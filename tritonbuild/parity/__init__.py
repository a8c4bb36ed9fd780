"""Whether two models give the same answers. A model is only ever a function from tensors to tensors here.

`judge` is the one comparison, and `policy` says how close is close enough. `probes` makes the inputs to
compare on, `rows` finds rows that affect each other, and `gate` puts these together for a build.
"""

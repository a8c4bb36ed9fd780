"""One adapter for each kind of source model. An adapter imports its framework only when it is used."""

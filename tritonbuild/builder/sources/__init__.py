"""One adapter for each kind of source. Each imports its framework only when it is used."""

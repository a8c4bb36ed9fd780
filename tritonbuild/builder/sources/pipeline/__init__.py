"""Building several steps as one Triton ensemble."""

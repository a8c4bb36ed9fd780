"""The parity gate: evidence that a built model gives the answers of its source."""

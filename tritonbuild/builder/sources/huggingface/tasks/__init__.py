"""The Hugging Face tasks. Each loads its model, and says what runs before and after the network."""

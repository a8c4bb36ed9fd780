"""The Hugging Face tasks. Each one loads its model, and defines the steps before and after the network."""

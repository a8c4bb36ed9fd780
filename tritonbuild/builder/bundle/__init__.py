"""What ships beside a Python model: our runtime, the user's code and files, and an environment."""

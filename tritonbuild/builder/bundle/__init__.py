"""Packaging what a Python model needs: tritonbuild's runtime, the user's code and files, and an environment."""

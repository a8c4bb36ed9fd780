"""What every platform needs: the models that ship, an image that they fit, and a check of their answers."""

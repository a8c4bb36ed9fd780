"""The platform-independent parts of a deployment: selecting the models, choosing an image, and the replay."""

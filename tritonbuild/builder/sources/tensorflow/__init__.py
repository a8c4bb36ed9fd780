"""TensorFlow modules, functions and SavedModels, and Keras models that run on TensorFlow."""

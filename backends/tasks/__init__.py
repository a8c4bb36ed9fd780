"""Preprocessing and postprocessing steps for Hugging Face models. They need only NumPy, and `tokenizers` or Pillow."""

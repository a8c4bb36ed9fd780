"""The steps before and after a Hugging Face network. They need only NumPy, and `tokenizers` or Pillow."""

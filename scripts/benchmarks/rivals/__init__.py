"""What users would set up by hand for a Hugging Face model. None of it uses tritonbuild."""

"""MLflow models, as a folder or a URI."""

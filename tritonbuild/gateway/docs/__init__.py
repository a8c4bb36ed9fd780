"""What the gateway tells its callers about the models: the OpenAPI schema, and a page with examples."""

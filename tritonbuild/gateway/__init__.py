"""An HTTP server in front of Triton, with plain JSON routes, OpenAI's API, a key and limits. It runs no model."""

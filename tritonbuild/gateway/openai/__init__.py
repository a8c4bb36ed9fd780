"""OpenAI's API, and the reranking route that has the same style."""

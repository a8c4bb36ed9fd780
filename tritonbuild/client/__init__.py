"""Clients for served models. All transports share one codec, and no ML framework is imported."""

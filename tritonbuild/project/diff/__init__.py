"""Compares two repositories, servers or deployments: what they declare, and how they answer."""

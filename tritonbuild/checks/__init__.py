"""Telling from its files whether a repository will load somewhere. Runs nothing in it."""

"""Calling a served model: one codec over several transports. Imports no framework."""

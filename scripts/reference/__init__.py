"""Generates the reference pages of the manual from the code."""

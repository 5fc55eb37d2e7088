"""Drafting a config from a file alone."""

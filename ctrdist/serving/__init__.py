"""A model at work: over HTTP, and explained."""

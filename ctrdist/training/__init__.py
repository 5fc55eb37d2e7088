"""The one training loop, for every model and worker count."""

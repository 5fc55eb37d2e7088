"""From raw files to batches: read, split, fit, encode, store, shuffle."""

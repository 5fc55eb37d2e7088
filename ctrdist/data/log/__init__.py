"""The log of who acted on what in the training rows, and all that a row takes from it."""

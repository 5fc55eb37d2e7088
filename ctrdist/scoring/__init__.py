"""A model over rows: evaluation and prediction."""

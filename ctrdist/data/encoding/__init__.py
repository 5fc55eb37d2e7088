"""From chunks of raw columns, through keys, to table codes."""

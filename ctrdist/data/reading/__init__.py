"""Files and tables as chunks of raw columns."""

"""Embedding tables, on one worker or sharded over several."""

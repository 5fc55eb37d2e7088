"""Searching for the settings that validate best."""

from ctrdist.experiments.sweeps.running import sweep

__all__ = ["sweep"]

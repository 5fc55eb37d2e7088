"""Comparing models over data sets, and over seeds or folds."""

from ctrdist.experiments.benchmarks.running import benchmark

__all__ = ["benchmark"]

"""From raw files to a cached store, on all cores and within a memory limit."""

from ctrdist.data.preparation.building import build, cached, is_prepared, prepare
from ctrdist.data.preparation.inheritance import Parent
from ctrdist.data.preparation.manifest import Store

__all__ = ["Parent", "Store", "build", "cached", "is_prepared", "prepare"]

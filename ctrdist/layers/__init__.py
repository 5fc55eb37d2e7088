"""Blocks that towers are built from."""

from ctrdist.layers.batch import BatchNorm, BatchState, Dropout
from ctrdist.layers.cross import MatrixCross, VectorCross
from ctrdist.layers.embedded import Embedded, Sequence
from ctrdist.layers.interactions import pairwise_sum, pairwise_vector
from ctrdist.layers.mlp import MLP, Activation, Logits

__all__ = [
    "MLP",
    "Activation",
    "BatchNorm",
    "BatchState",
    "Dropout",
    "Embedded",
    "Logits",
    "MatrixCross",
    "Sequence",
    "VectorCross",
    "pairwise_sum",
    "pairwise_vector",
]

"""Blocks that towers are built from."""

from ctrdist.layers.attention import InteractingLayers, SelfAttention, SqueezeExcitation
from ctrdist.layers.batch import BatchNorm, BatchState, Dropout
from ctrdist.layers.cross import MatrixCross, VectorCross
from ctrdist.layers.dense import Linear, Logits
from ctrdist.layers.embedded import Document, Embedded, Sequence, chosen
from ctrdist.layers.field_aware import FieldAwarePairs
from ctrdist.layers.generation import FeatureGeneration
from ctrdist.layers.interactions import ScalarPairs, pairwise_sum, pairwise_vector
from ctrdist.layers.mlp import MLP, Activation
from ctrdist.layers.pairs import FieldMatrices, Pairs

__all__ = [
    "MLP",
    "Activation",
    "BatchNorm",
    "BatchState",
    "Document",
    "Dropout",
    "Embedded",
    "FeatureGeneration",
    "FieldAwarePairs",
    "FieldMatrices",
    "InteractingLayers",
    "Linear",
    "Logits",
    "MatrixCross",
    "Pairs",
    "ScalarPairs",
    "SelfAttention",
    "Sequence",
    "SqueezeExcitation",
    "VectorCross",
    "chosen",
    "pairwise_sum",
    "pairwise_vector",
]

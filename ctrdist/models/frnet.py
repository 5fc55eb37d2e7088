from typing import Literal

from pydantic import PositiveInt

from ctrdist.layers.refinement import RefineConfig
from ctrdist.models.fm import FM
from ctrdist.models.tower import EmbeddingConfig


class _WithoutCNN(RefineConfig):
    name: Literal["frcnn", "frnet"] = "frnet"


class FRNet(FM):
    """A factorization machine over embeddings that are refined for each row (Wang et al., SIGIR 2022)."""

    class Config(EmbeddingConfig):
        embedding_dim: PositiveInt = 20
        refine: _WithoutCNN | None = _WithoutCNN()

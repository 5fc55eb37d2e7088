# DCFM's depth, size and activation, around the paper's settings.
title: DCFM's cross layers, size and activation
datasets: [movielens_100k]
settings: {recipe: ../movielens_100k/dcfm.yaml, model.name: dcfm}
models:
  paper:
  cross_1: {model.cross_layers: 1}
  cross_5: {model.cross_layers: 5}
  size_4: {model.embedding_dim: 4}
  size_16: {model.embedding_dim: 16}
  relu: {model.activation: relu}
folds: 10
output: runs/suites/dcfm_study

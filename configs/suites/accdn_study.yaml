# The ACCDN paper's study of the number of blocks L, the embeddings' size K and the number of kernels T.
title: ACCDN's blocks, size and kernels
datasets:
  movielens_1m:
  anime: {train.ranked_users: 1000}
settings:
  recipe: ../{dataset}/accdn.yaml
  model.name: accdn
models:
  l3_k32_t16:
  l1: {model.blocks: 1}
  l2: {model.blocks: 2}
  l4: {model.blocks: 4}
  k8: {model.embedding_dim: 8}
  k16: {model.embedding_dim: 16}
  k64: {model.embedding_dim: 64}
  t8: {model.kernels: 8}
  t32: {model.kernels: 32}
  t64: {model.kernels: 64}
seeds: 1
metrics: [ndcg@10, hr@10, mse]
output: runs/suites/accdn_study

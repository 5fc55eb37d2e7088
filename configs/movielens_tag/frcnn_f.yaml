# FRCNN-F with the FRCNN-F paper's settings, on MovieLens-tag's published libFM files. Set data.root to their folder.
# Never run at full size. The paper gives no penalty, so tables.l2 is that of FRNet's authors.
data: {preset: movielens_tag}
model:
  name: frcnn_f
  embedding_dim: 20
  refine: {context_hidden: [128], context_dropout: 0.5}
train:
  epochs: 100
  batch_size: 4096
  learning_rate: 1.0e-3
  validations_per_epoch: 1
  plateau_patience: 4
  plateau_factor: 0.1
  patience: 8
tables: {dense_below: 10000000, l2: 1.0e-5}
output: runs/movielens_tag-frcnn_f

# Frappe in its published libFM files. Set data.root to their folder. Tuned on the validation file.
data: {preset: frappe}
model:
  name: dcn_v2
  embedding_dim: 20
  normalise_embeddings: true
  hidden: [256, 128]
  dropout: 0.2
  batch_norm: true
  cross_layers: 1
train:
  epochs: 20
  batch_size: 4096
  learning_rate: 0.005
  anneal: cosine
  validations_per_epoch: 1
  plateau_patience: null
  patience: null
tables: {l2: 0.02}
output: runs/frappe-dcn_v2

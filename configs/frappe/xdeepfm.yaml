# Frappe in its published libFM files. Set data.root to their folder. Tuned on the validation file.
data: {preset: frappe}
model:
  name: xdeepfm
  embedding_dim: 32
  normalise_embeddings: true
  hidden: [256, 128]
  dropout: 0.2
  batch_norm: true
  maps: [32]
train:
  epochs: 16
  batch_size: 4096
  learning_rate: 0.005
  anneal: cosine
  validations_per_epoch: 1
  plateau_patience: null
  patience: null
tables: {l2: 0.02}
output: runs/frappe-xdeepfm

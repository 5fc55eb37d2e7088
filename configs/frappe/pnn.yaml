# Frappe in its published libFM files. Set data.root to their folder. Tuned on the validation file.
data: {preset: frappe}
model:
  name: pnn
  embedding_dim: 32
  normalise_embeddings: true
  hidden: [256, 128]
  dropout: 0.2
  batch_norm: true
train:
  epochs: 25
  batch_size: 4096
  learning_rate: 0.003
  anneal: cosine
  validations_per_epoch: 1
  plateau_patience: null
  patience: null
tables: {l2: 0.1}
output: runs/frappe-pnn

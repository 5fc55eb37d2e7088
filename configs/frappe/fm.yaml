# Frappe in its published libFM files. Set data.root to their folder. Tuned on the validation file.
data: {preset: frappe}
model:
  name: fm
  embedding_dim: 40
  normalise_embeddings: true
train:
  epochs: 10
  batch_size: 4096
  learning_rate: 0.01
  anneal: cosine
  validations_per_epoch: 1
  plateau_patience: null
  patience: null
tables: {l2: 3.0e-3}
output: runs/frappe-fm

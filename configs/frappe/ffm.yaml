# Frappe in its published libFM files. Set data.root to their folder. Tuned on the validation file.
data: {preset: frappe}
model:
  name: ffm
  embedding_dim: 16
train:
  epochs: 15
  batch_size: 4096
  learning_rate: 0.01
  anneal: cosine
  validations_per_epoch: 1
  plateau_patience: null
  patience: null
tables: {l2: 1.0e-6}
output: runs/frappe-ffm

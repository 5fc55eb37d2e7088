# Frappe in its published libFM files. Set data.root to their folder. Tuned on the validation file.
data: {preset: frappe}
model: {name: deepfm, embedding_dim: 10, hidden: [400, 400, 400], dropout: 0.2, batch_norm: true}
train:
  epochs: 60
  batch_size: 4096
  learning_rate: 3.0e-3
  validations_per_epoch: 1
  plateau_patience: 2
  plateau_factor: 0.1
  patience: 4
tables:
  l2: 0.1
  # Every table here is small. These apply with dense_below=0.
  learning_rate: 0.1
  eps: 0.05
  decay: 3.0
output: runs/frappe-deepfm

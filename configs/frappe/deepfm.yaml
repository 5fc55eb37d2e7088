# Frappe in its published libFM files. Set data.root to their folder. Tuned on the validation file.
data: {preset: frappe}
model:
  name: deepfm
  embedding_dim: 20
  normalise_embeddings: true
  hidden: [256, 128]
  dropout: 0.2
  batch_norm: true
train:
  epochs: 20
  batch_size: 4096
  learning_rate: 0.005
  anneal: cosine
  validations_per_epoch: 1
  plateau_patience: null
  patience: null
tables:
  l2: 0.02
  # Every table here is small. These apply with dense_below=0.
  learning_rate: 0.3
  eps: 0.5
  decay: 3.0
output: runs/frappe-deepfm

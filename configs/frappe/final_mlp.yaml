# Frappe in its published libFM files. Set data.root to their folder. Tuned on the validation file.
data: {preset: frappe}
model:
  name: final_mlp
  embedding_dim: 20
  normalise_embeddings: true
  hidden: [256]
  dropout: 0.3
  batch_norm: true
  second_hidden: [64]
  context: [user]
  second_context: [item]
train:
  epochs: 20
  batch_size: 4096
  learning_rate: 0.005
  anneal: cosine
  validations_per_epoch: 1
  plateau_patience: null
  patience: null
tables: {l2: 0.02}
output: runs/frappe-final_mlp

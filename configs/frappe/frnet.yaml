# Frappe in its published libFM files. Set data.root to their folder. Tuned on the validation file.
data: {preset: frappe}
model:
  name: frnet
  embedding_dim: 20
  normalise_embeddings: true
  refine: {context_batch_norm: true, context_dropout: 0.2}
train:
  epochs: 14
  batch_size: 4096
  learning_rate: 0.005
  anneal: cosine
  validations_per_epoch: 1
  plateau_patience: null
  patience: null
tables: {l2: 0.02}
output: runs/frappe-frnet

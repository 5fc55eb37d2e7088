# Frappe in its published libFM files. Set data.root to their folder. Tuned on the validation file.
data: {preset: frappe}
model:
  name: frcnn_f
  embedding_dim: 32
  normalise_embeddings: true
  dropout: 0.1
  refine: {maps: [2], pool_height: 5, context_batch_norm: true, context_dropout: 0.1}
train:
  epochs: 22
  batch_size: 4096
  learning_rate: 0.004
  anneal: cosine
  validations_per_epoch: 1
  plateau_patience: null
  patience: null
tables: {l2: 0.05}
output: runs/frappe-frcnn_f

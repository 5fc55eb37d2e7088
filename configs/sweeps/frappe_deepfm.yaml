# DeepFM on Frappe, from a poor start. Set data.root to the folder of its libFM files.
base:
  data: {preset: frappe}
  model: {name: deepfm, embedding_dim: 8, hidden: [256, 128], batch_norm: true}
  train:
    epochs: 20
    batch_size: 4096
    learning_rate: 0.0003
    anneal: cosine
    validations_per_epoch: 1
    plateau_patience: null
    patience: null
  tables: {l2: 0.000001}
space:
  train.learning_rate: {log_uniform: [0.0003, 0.03]}
  tables.l2: {log_uniform: [0.000001, 0.3]}
  model.embedding_dim: {choice: [8, 16, 32]}
  model.dropout: {uniform: [0, 0.5]}
  model.normalise_embeddings: {choice: [false, true]}
trials: 24
output: runs/sweeps/frappe_deepfm

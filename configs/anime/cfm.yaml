# The anime set. Set data.root to the folder of rating.csv and anime.csv.
# Not tuned: these settings suited accdn on MovieLens-1M with the default four negatives.
data: {preset: anime}
task: grades
model: {name: cfm, embedding_dim: 16, kernels: 8}
train:
  epochs: 5
  batch_size: 1024
  learning_rate: 0.005
  anneal: cosine
  validations_per_epoch: 1
  plateau_patience: null
  patience: null
tables: {init_std: 0.03, l2: 0.00002}
output: runs/anime-cfm

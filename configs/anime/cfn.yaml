# The anime set. Set data.root to the folder of rating.csv and anime.csv.
# With the settings of ncf's recipe for MovieLens-1M, and not tuned further.
data: {preset: anime}
task: grades
model: {name: cfn, embedding_dim: 32}
train:
  epochs: 5
  batch_size: 1024
  learning_rate: 0.01
  anneal: cosine
  validations_per_epoch: 1
  plateau_patience: null
  patience: null
tables: {init_std: 0.1, l2: 0.00001}
output: runs/anime-cfn

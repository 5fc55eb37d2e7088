# MovieLens-1M. Set data.root to the folder of ratings.dat, users.dat and movies.dat.
# Briefly tuned on the validation rows of a sample of 54% of the ratings.
data: {preset: movielens_1m}
task: grades
model: {name: ncf, embedding_dim: 32}
train:
  epochs: 5
  batch_size: 1024
  learning_rate: 0.01
  anneal: cosine
  validations_per_epoch: 1
  plateau_patience: null
  patience: null
tables: {init_std: 0.1, l2: 0.00001}
output: runs/movielens_1m-ncf

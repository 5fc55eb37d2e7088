# MovieLens-1M. Set data.root to the folder of ratings.dat, users.dat and movies.dat.
# Tuned on the validation rows of a sample of 54% of the ratings.
data: {preset: movielens_1m}
task: grades
model:
  name: accdn
  embedding_dim: 32
  kernels: 16
  hidden: [64, 32]
  products: true
train:
  epochs: 4
  negatives: 10
  batch_size: 1024
  learning_rate: 0.005
  anneal: cosine
  validations_per_epoch: 1
  plateau_patience: null
  patience: null
tables: {init_std: 0.03, l2: 0.00003}
output: runs/movielens_1m-accdn

# MovieLens-1M. Set data.root to the folder of ratings.dat, users.dat and movies.dat.
# Not tuned: these settings suited accdn on MovieLens-1M with the default four negatives.
data: {preset: movielens_1m}
task: grades
model: {name: fm, embedding_dim: 32}
train:
  epochs: 5
  batch_size: 1024
  learning_rate: 0.005
  anneal: cosine
  validations_per_epoch: 1
  plateau_patience: null
  patience: null
tables: {init_std: 0.03, l2: 0.00002}
output: runs/movielens_1m-fm

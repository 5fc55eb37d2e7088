# The DCFM paper's settings for dcfm, on MovieLens-100K. Set data.root to its folder, and data.split.fold to 0 to 9.
# The inputs are the paper's 23, without the user's or the movie's id. A rating of 4 or 5 is positive.
data:
  preset: movielens_100k
  features: {user_id: null, movie_id: null}
  split: {folds: 10, fold: 0}
model: {name: dcfm, embedding_dim: 8, hidden: [32, 32, 32], activation: none, cross_layers: 3}
train: {epochs: 10, batch_size: 1024, learning_rate: 1.0e-3, validations_per_epoch: 1, patience: null}
tables: {l2: 1.0e-5}
output: runs/movielens_100k-dcfm

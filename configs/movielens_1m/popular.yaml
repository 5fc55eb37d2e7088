# MovieLens-1M. Set data.root to the folder of ratings.dat, users.dat and movies.dat.
data: {preset: movielens_1m}
model: {name: popular}
train: {epochs: 1, learning_rate: 0.02, validations_per_epoch: 1}
output: runs/movielens_1m-popular

# The anime set. Set data.root to the folder of rating.csv and anime.csv.
data: {preset: anime}
model: {name: popular}
train: {epochs: 1, learning_rate: 0.02, validations_per_epoch: 1}
output: runs/anime-popular

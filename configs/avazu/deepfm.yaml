# Avazu's Kaggle set: train.gz, train or train.csv. Set data.root to its folder.
# A random tenth of the rows is held out for validation, and another for the test. Never run at full size.
data: {preset: avazu}
model: {name: deepfm}
output: runs/avazu-deepfm

# FAEM with its paper's settings, on Avazu's Kaggle set. Set data.root to its folder. Never run at full size.
# The paper trains on a random 80%. Half of the rest is used here for validation, and half for the test.
data: {preset: avazu}
model: {name: faem, embedding_dim: 10, attention: before}
train: {batch_size: 1000, learning_rate: 1.0e-4}
output: runs/avazu-faem

# An Amazon 5-core file, or train, valid and test files. Set data.root to the folder.
# With the settings of rpdfm's recipe, but fewer epochs, as it overfits sooner.
data:
  preset: amazon
  min_count: 1
  features:
    reviews: {type: reviews, column: reviewText, min_count: 3}
model: {name: carl, item_shrinkage: 4}
train:
  epochs: 4
  batch_size: 64
  learning_rate: 0.001
  anneal: cosine
  validations_per_epoch: 4
  plateau_patience: null
  patience: null
tables: {l2: 0.001, dense_boost: 20}
output: runs/amazon-carl

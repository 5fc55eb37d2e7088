data: {preset: avazu, train: train.csv.gz, valid: valid.csv.gz, test: test.csv.gz}

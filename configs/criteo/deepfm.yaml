data: {preset: criteo, train: train.txt.gz, valid: valid.txt.gz, test: test.txt.gz}

# Criteo's Kaggle set, as extracted from its archive. Set data.root to its folder.
# A random tenth of the rows is held out for validation, and another for the test. Never run at full size.
data: {preset: criteo}
model: {name: deepfm}
output: runs/criteo-deepfm

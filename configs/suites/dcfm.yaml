# The DCFM paper's comparison, over ten folds with every user in each. The ablations are ours: the paper has none.
title: DCFM, its baselines and its ablations
datasets: [movielens_100k]
settings:
  recipe: ../{dataset}/{model}.yaml
models:
  dcfm:
  fm:
  deepfm:
  dcn:
  no_fm: {model: {name: dcfm, branch_weights: [0, 1, 1]}}
  no_cross: {model: {name: dcfm, branch_weights: [1, 0, 1]}}
  no_dnn: {model: {name: dcfm, branch_weights: [1, 1, 0]}}
folds: 10
metrics: [auc, logloss, rmse, accuracy, precision, recall, f1]
claims:
  - {model: dcfm, beats: [fm], by: 0.0006}
  - {model: dcfm, beats: [deepfm], by: 0.0012}
  - {model: dcfm, beats: [dcn], by: 0.0054}
output: runs/suites/dcfm

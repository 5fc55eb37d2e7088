# The ACCDN paper's comparison and ablations, ranking all items. The anime set stands in for Niconico, which is not public.
title: ACCDN, its baselines and its ablations
datasets:
  movielens_1m:
  anime: {train.ranked_users: 1000}
settings:
  recipe: ../{dataset}/{model}.yaml
models:
  # With the baselines' four negatives, epochs and penalty.
  accdn: &accdn {model.name: accdn, train.negatives: 4, train.epochs: 5, tables.l2: 0.00002}
  cfn:
  fm:
  deepfm:
  ncf:
  xdeepfm:
  cfm:
  popular:
  ten_negatives: {model.name: accdn, train.negatives: 10, train.epochs: 4, tables.l2: 0.00003}
  no_behaviour: {<<: *accdn, model.behaviour: false}
  no_skip: {<<: *accdn, model.skip: false}
  no_convolution: {<<: *accdn, model.convolution: false}
seeds: 1
metrics: [ndcg@10, ndcg@5, ndcg@20, ndcg@30, hr@5, hr@10, hr@20, hr@30, mse, accuracy]
claims:
  - {model: accdn, beats: [cfn, fm, deepfm, ncf, xdeepfm, cfm, no_behaviour, no_skip, no_convolution]}
  - {model: accdn, beats: [no_behaviour], metric: accuracy, by: 0.05}
output: runs/suites/accdn

# The RPDFM paper's comparison and ablations, on any one of Amazon's 5-core sets.
title: RPDFM, its baselines and its ablations
datasets: [amazon]
settings:
  recipe: ../{dataset}/{model}.yaml
  train.ranked_users: 0
models:
  rpdfm:
  daml:
  carl:
  convmf:
  pmf:
  bias:
  no_biases: {model: {name: rpdfm, biases: null, item_shrinkage: 1}}
  explicit: {model: {name: rpdfm, branches: [explicit]}}
  implicit: {model: {name: rpdfm, branches: [implicit]}}
  fm: {model: {name: rpdfm, branches: [fm]}}
  explicit_implicit: {model: {name: rpdfm, branches: [explicit, implicit]}}
  explicit_fm: {model: {name: rpdfm, branches: [explicit, fm]}}
  implicit_fm: {model: {name: rpdfm, branches: [implicit, fm]}}
  no_attention: {model: {name: rpdfm, attention: false}}
claims:
  - {model: rpdfm, beats: [daml], by: 0.01}  # 1.3% of DAML's error on Musical Instruments
  - model: rpdfm
    beats: [carl, convmf, pmf, explicit, implicit, fm, explicit_implicit, explicit_fm, implicit_fm, no_attention]
output: runs/suites/rpdfm

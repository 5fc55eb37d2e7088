# The FAENN paper's comparison, and where attention goes. The defaults set batch and penalty by the data's size.
# For the paper's own, add train.batch_size=1000 train.learning_rate=1e-4.
title: FAENN, its baselines and its ablations
datasets:
  criteo: {data.preset: criteo}
  avazu: {data.preset: avazu}
settings: {model.embedding_dim: 10}
models:
  faenn:
  faem:
  fm:
  ffm:
  afm:
  pnn:
  deepfm:
  onn:
  no_attention: {model: {name: faenn, attention: none}}
  attention_after: {model: {name: faenn, attention: after}}
  attention_both: {model: {name: faenn, attention: both}}
claims:
  - {model: faem, beats: [fm, ffm, afm]}
  - {model: faenn, beats: [pnn, deepfm, onn]}
  - {model: faenn, beats: [no_attention], by: 0.007}
  - {model: attention_after, beats: [no_attention], by: 0.001}
  - {model: attention_both, beats: [no_attention], by: 0.003}
output: runs/suites/faenn

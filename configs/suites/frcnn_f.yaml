# The FRCNN-F paper's comparison and ablations. All models share one short schedule, with rates that suit DeepFM.
# The paper's own settings are in ../movielens_tag/frcnn_f.yaml, and take some ten times as long.
title: FRCNN-F, its baselines and its ablations
datasets:
  frappe: {data.preset: frappe}
  movielens_tag: {data.preset: movielens_tag, tables.dense_below: 10000000}
settings:
  model: {embedding_dim: 20, normalise_embeddings: true, hidden: [256, 128], dropout: 0.1, batch_norm: true}
  train:
    epochs: 8
    batch_size: 4096
    learning_rate: 0.003
    anneal: cosine
    validations_per_epoch: 1
    plateau_patience: null
    patience: null
  tables.l2: 0.03
models:
  frcnn_f: &frcnn_f
    model.name: frcnn_f
    model.refine: {maps: [2], pool_height: 5, context_batch_norm: true, context_dropout: 0.1}
  frnet: &frnet
    model.name: frnet
    model.refine: {context_batch_norm: true, context_dropout: 0.1}
  fm:
  ifm:
  difm:
  nfm:
  pnn:
  fint:
  fibinet:
  deepfm:
  xdeepfm: {model.maps: [32]}
  autoint: {model.attention_layers: 2, model.attention_dim: 16}
  destine: {model.attention_layers: 2, model.attention_dim: 16}
  autoint_apg: {model.attention_layers: 2, model.attention_dim: 16}
  dcn_v2: {model.cross_layers: 2}
  # Each of these five leaves out what the one before it does, and one part more.
  no_fmfm: &no_fmfm {<<: *frcnn_f, model.fmfm: null}
  no_cnn: &no_cnn {<<: *no_fmfm, model.refine.name: frnet}
  no_gate: &no_gate {<<: *no_cnn, model.refine.gate: false}
  no_context: {<<: *no_gate, model.refine.context: false}
  no_unit: {model: {name: frcnn_f, fmfm: null, refine: null}}
  # FRNet with the CNN alone is no_fmfm.
  frnet_fmfm: {<<: *frcnn_f, model.refine.name: frnet}
  frnet_two_heads: {<<: *frnet, model.refine.heads: 2}
  frnet_disentangled: {<<: *frnet, model.refine.attention: disentangled}
  frnet_senet: {<<: *frnet, model.refine.attention: senet}
seeds: 3
claims:
  - {model: frcnn_f, beats: [frnet], by: 0.0032}
  - model: frcnn_f
    beats: [fm, ifm, difm, nfm, pnn, fint, fibinet, deepfm, xdeepfm, autoint, destine, autoint_apg, dcn_v2, no_fmfm]
  - {model: no_fmfm, beats: [no_cnn]}
  - {model: no_cnn, beats: [no_gate]}
  - {model: no_gate, beats: [no_context]}
  - {model: no_context, beats: [no_unit]}
output: runs/suites/frcnn_f

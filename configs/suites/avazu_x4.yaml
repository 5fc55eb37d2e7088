# BARS's Avazu_x4 split and preprocessing. Set data.root to the folder of its train.csv, valid.csv and test.csv.
# It has never been run at full size. The models have our default settings, which are not those that BARS tuned.
title: Avazu_x4
datasets:
  avazu_x4:
    data: {preset: avazu, train: train.csv, valid: valid.csv, test: test.csv, min_count: 2}
settings: {model.embedding_dim: 16}
models:
  deepfm:
  fm:
  ffm: {model.embedding_dim: 4}
  dcn_v2:
  xdeepfm:
  autoint:
  fibinet:
  final_mlp:
  final_net:
published:
  avazu_x4:
    source: BARS (github.com/reczoo/BARS), single runs
    md5: [de3a27264cdabf66adf09df82328ccaa, 33232931d84d6452d3f956e936cab2c9, 3ebb774a9ca74d05919b84a3d402986d]
    figures:
      auc:
        deepfm: 0.7930
        fm: 0.7887
        ffm: 0.7931
        dcn_v2: 0.7931
        xdeepfm: 0.7933
        autoint: 0.7902
        fibinet: 0.7953
        final_mlp: 0.7935
        final_net: 0.7941
output: runs/suites/avazu_x4

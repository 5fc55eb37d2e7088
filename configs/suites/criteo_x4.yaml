# BARS's Criteo_x4 split and preprocessing. Set data.root to the folder of its train.csv, valid.csv and test.csv.
# It has never been run at full size. The models have our default settings, which are not those that BARS tuned.
title: Criteo_x4
datasets:
  criteo_x4:
    data: {preset: criteo, train: train.csv, valid: valid.csv, test: test.csv, min_count: 10}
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
  criteo_x4:
    source: BARS (github.com/reczoo/BARS), single runs
    md5: [4a53bb7cbc0e4ee25f9d6a73ed824b1a, fba5428b22895016e790e2dec623cb56, cfc37da0d75c4d2d8778e76997df2976]
    figures:
      auc:
        deepfm: 0.8143
        fm: 0.8086
        ffm: 0.8113
        dcn_v2: 0.8145
        xdeepfm: 0.8143
        autoint: 0.8132
        fibinet: 0.8131
        final_mlp: 0.8146
        final_net: 0.8150
output: runs/suites/criteo_x4

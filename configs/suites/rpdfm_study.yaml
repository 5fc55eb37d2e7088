# The RPDFM paper's study of depth and width.
title: RPDFM's depth and width
datasets: [amazon]
settings: {recipe: ../amazon/rpdfm.yaml, model.name: rpdfm, train.ranked_users: 0}
models:
  recipe:
  explicit_depth_1: {model.maps: [16]}
  explicit_depth_3: {model.maps: [16, 16, 16]}
  explicit_width_32: {model.maps: [32, 32]}
  implicit_depth_1: {model.hidden: [100]}
  implicit_depth_3: {model.hidden: [100, 100, 100]}
  implicit_width_200: {model.hidden: [200, 200]}
output: runs/suites/rpdfm_study

# The FRCNN-F paper's study of the kernel's height and the number of new maps, around the Frappe recipe.
title: FRCNN-F's kernel height and new maps
datasets:
  frappe:
settings: {recipe: ../frappe/frcnn_f.yaml, model.name: frcnn_f}
models:
  height_3_maps_1:
  height_1: {model.refine.kernel_height: 1}
  height_2: {model.refine.kernel_height: 2}
  height_5: {model.refine.kernel_height: 5}
  height_7: {model.refine.kernel_height: 7}
  maps_2: {model.refine.new_maps: 2}
  maps_3: {model.refine.new_maps: 3}
  maps_4: {model.refine.new_maps: 4}
output: runs/suites/frcnn_f_study

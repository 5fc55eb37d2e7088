# The tuned recipes for Frappe.
title: Frappe's recipes
datasets: [frappe]
settings:
  recipe: ../{dataset}/{model}.yaml
models: [deepfm, fm, ffm, frnet, final_mlp, dcn_v2, frcnn_f, pnn, xdeepfm]
claims:
  - {model: frcnn_f, beats: [frnet], by: 0.0032}
output: runs/suites/frappe

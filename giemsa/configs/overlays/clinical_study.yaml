# The clinical study's settings: Spearman selection, oversampling and a threshold of 0.5.
model:
  init_args: {spearman_threshold: 0.05, balancing: oversample, candidates: 20}
evaluation: {calibrate: false, threshold: 0.5}

# With --ckpt_path: adapt a trained model to a few local patients.
data:
  init_args: {batch_size: 32}
evaluation:
  # Calibrated to a laboratory's low share of infected cells, 0.5 would miss many of them.
  threshold: balanced
finetuning:
  # A few patients' statistics would replace those of the whole training set.
  freeze_batchnorm: true
  stages:
    - {epochs: 10, lr: 1.0e-4, unfreeze: all, schedule: one_cycle}

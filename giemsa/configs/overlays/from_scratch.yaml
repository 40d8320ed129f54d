# With fields: train from random weights, as the shipped model was. It takes about twice as long.
model:
  init_args: {backbone: resnet18, weights: none, weight_decay: 0.0, least_sensitivity: 0.75}
data:
  init_args: {drawn_share: 0.6, cells_per_epoch: 32000}
optimizer:
  class_path: timm.optim.Muon
  init_args: {weight_decay: 0.05, adjust_lr_fn: match_rms_adamw}
finetuning:
  stages:
    - {epochs: 11, lr: 3.0e-3, unfreeze: all, schedule: one_cycle}

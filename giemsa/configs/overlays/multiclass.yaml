# Classes of very different sizes, such as parasite stages: weighted, and trained for longer.
model:
  init_args:
    class_weights: balanced
    augmentation: {flips: true, zoom: 0.2, stain: 0.3, background: 0.0, shading: 0.0, blur: 0.0, noise: 0.0}
data:
  init_args: {batch_size: 32}
finetuning:
  stages:
    - {epochs: 25, lr: 1.0e-3, unfreeze: all, schedule: one_cycle}

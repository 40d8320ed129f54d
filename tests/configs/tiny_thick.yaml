model:
  init_args:
    backbone: resnet10t
    weights: none
    image_size: 32
    drop_layers: [layer2, layer3, layer4]
    dropout: 0.1
    augmentation: {stain: 0.1, blur: 0.0}
data:
  init_args: {batch_size: 8, cells_per_epoch: 320, drawn_fields: 12, drawn_share: 0.1}
finetuning:
  stages:
    - {epochs: 3, lr: 5.0e-3, unfreeze: all, schedule: one_cycle}
explanations:
  init_args:
    samples: 2
    methods:
      - class_path: giemsa.explain.GradCam
trainer: {accelerator: cpu, precision: 32-true}

model:
  init_args:
    backbone: resnet10t
    weights: none
    image_size: 32
    drop_layers: [layer2, layer3, layer4]
    dropout: 0.1
    prevalence: 0.1
    augmentation: {stain: 0.3, camera: 0.0, spared: 0.2}
    pooling: average
data:
  init_args: {batch_size: 32, cells_per_epoch: 512, drawn_fields: 0}
finetuning:
  stages:
    - {epochs: 6, lr: 4.0e-3, unfreeze: all, schedule: one_cycle}
explanations:
  init_args:
    samples: 0
    methods:
      - class_path: giemsa.explain.GradCam
trainer: {accelerator: cpu, precision: 32-true}

# Whole fields of thick smears with boxed parasites and white cells: a model for giemsa diagnose.
model:
  class_path: giemsa.lightning_modules.ThickClassifier
  init_args:
    backbone: resnet18.a1_in1k
    cell_width: 40
    image_size: 48
    drop_layers: [layer1.1, layer2.1, layer3.1, layer4]
    dropout: 0.1
    weight_decay: 0.05
    augmentation: {flips: true, zoom: 0.05, stain: 0.6, blur: 0.012, noise: 0.015, spared: 0.3}
data:
  class_path: giemsa.datamodules.AnnotatedFields
  init_args: {batch_size: 32, cells_per_epoch: 3200, drawn_fields: 2000}
finetuning:
  stages:
    - {epochs: 28, lr: 1.5e-3, unfreeze: all, schedule: one_cycle}
explanations:
  class_path: giemsa.callbacks.ImageExplanations

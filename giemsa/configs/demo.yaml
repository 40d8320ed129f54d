# The whole job on synthetic cells, with no download.
model:
  class_path: giemsa.lightning_modules.ImageClassifier
  init_args:
    backbone: resnet18
    weights: none
    image_size: 64
    drop_layers: [layer3, layer4]
    dropout: 0.1
    augmentation: {flips: true}
data:
  class_path: giemsa.datamodules.SyntheticCells
  init_args: {batch_size: 16}
finetuning:
  stages:
    - {epochs: 8, lr: 3.0e-3, unfreeze: all, schedule: one_cycle}
explanations:
  class_path: giemsa.callbacks.ImageExplanations
  init_args: {samples_on_cpu: 24}

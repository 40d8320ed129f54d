# The whole job on synthetic cells, with no download.
model:
  class_path: giemsa.lightning_modules.ImageClassifier
  init_args:
    backbone: resnet18
    weights: none
    image_size: 64
    drop_layers: [layer3, layer4]
    augmentation: {flips: true}
data:
  class_path: giemsa.datamodules.SyntheticCells
finetuning:
  stages:
    - {epochs: 6, lr: 2.0e-3, unfreeze: all, schedule: one_cycle}
explanations:
  class_path: giemsa.callbacks.ImageExplanations
  init_args: {samples_on_cpu: 24}

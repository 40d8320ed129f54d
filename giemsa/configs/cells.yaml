# Single cells of thin smears: the best default. Without a path it downloads the NIH set.
model:
  class_path: giemsa.lightning_modules.ImageClassifier
  init_args:
    backbone: resnet18.a1_in1k
    image_size: 96
    # A parasite is a small, local finding: the last stage adds time and no accuracy.
    drop_layers: [layer4]
    weight_decay: 0.05
    augmentation: {flips: true, zoom: 0.2, stain: 1.0, background: 0.6, shading: 0.6, blur: 0.015, noise: 0.02, spared: 0.3}
    test_time_flips: true
data:
  class_path: giemsa.datamodules.CellImages
  init_args: {batch_size: 64, download: true}
finetuning:
  stages:
    - {epochs: 6, lr: 2.0e-3, unfreeze: all, schedule: one_cycle}
explanations:
  class_path: giemsa.callbacks.ImageExplanations

model:
  class_path: giemsa.lightning_modules.ImageClassifier
  init_args:
    backbone: resnet10t
    weights: none
    image_size: 32
    drop_layers: [layer3, layer4]
    augmentation: {flips: true}
    test_time_flips: true
data:
  class_path: giemsa.datamodules.CellImages
  init_args: {batch_size: 16}
finetuning:
  stages:
    - {epochs: 2, lr: 1.0e-3}
    - {epochs: 2, lr: 2.0e-4, unfreeze: [layer2]}
explanations:
  class_path: giemsa.callbacks.ImageExplanations
  init_args:
    samples: 0
    methods:
      - class_path: giemsa.explain.GradCam
      - {class_path: giemsa.explain.Shap, init_args: {samples: 8}}
      - {class_path: giemsa.explain.Lime, init_args: {samples: 30, superpixels: 16}}
trainer: {accelerator: cpu, precision: 32-true}

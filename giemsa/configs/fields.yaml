# Whole fields of thin smears with their annotations: the model for giemsa diagnose.
model:
  class_path: giemsa.lightning_modules.FieldClassifier
  init_args:
    backbone: resnet18.a1_in1k
    image_size: 64
    drop_layers: [layer4]
    weight_decay: 0.05
    augmentation: {flips: true, zoom: 0.15, stain: 1.0, blur: 0.02, noise: 0.02, spared: 0.2}
    test_time_flips: true
data:
  class_path: giemsa.datamodules.AnnotatedFields
  init_args: {batch_size: 64, drawn_fields: 400}
finetuning:
  stages:
    - {epochs: 14, lr: 2.0e-3, unfreeze: all, schedule: one_cycle}
explanations:
  class_path: giemsa.callbacks.ImageExplanations

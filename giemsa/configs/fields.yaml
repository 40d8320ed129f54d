# Whole fields of thin smears with their annotations: the model for giemsa diagnose.
model:
  class_path: giemsa.lightning_modules.FieldClassifier
  init_args:
    backbone: resnet18.a1_in1k
    image_size: 64
    drop_layers: [layer1.1, layer2.1, layer3.1, layer4]
    pooling: max
    dropout: 0.1
    weight_decay: 0.05
    augmentation: {flips: true, zoom: 0.15, stain: 0.8, camera: 0.5, noise: 0.02, spared: 0.3}
    every_object: true
    enlargement: 1.3
    test_time_flips: true
data:
  class_path: giemsa.datamodules.AnnotatedFields
  init_args: {batch_size: 64, drawn_fields: 1200}
finetuning:
  stages:
    - {epochs: 8, lr: 4.0e-3, unfreeze: all, schedule: one_cycle}
explanations:
  class_path: giemsa.callbacks.ImageExplanations
  init_args:
    methods: [class_path: giemsa.explain.LayerCam, class_path: giemsa.explain.Shap, class_path: giemsa.explain.Lime]

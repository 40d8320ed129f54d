# Whole fields of thick smears, such as Thick_Infected and Thick_Uninfected.
model:
  class_path: giemsa.lightning_modules.ImageClassifier
  init_args:
    backbone: resnet18.tv_in1k
    # In a whole field a parasite spans about a hundredth of the width.
    image_size: 768
    drop_layers: [layer4]
    # One parasite makes a field positive, and an average over the field would dilute it.
    pooling: max
    weight_decay: 0.05
    augmentation: {flips: true, stain: 0.5}
data:
  class_path: giemsa.datamodules.CellImages
  init_args: {batch_size: 8}
finetuning:
  stages:
    - {epochs: 10, lr: 3.0e-4, unfreeze: all, schedule: one_cycle}
explanations:
  class_path: giemsa.callbacks.ImageExplanations
  init_args:
    samples_on_cpu: 2
    methods:
      - class_path: giemsa.explain.GradCam
      - {class_path: giemsa.explain.Shap, init_args: {samples: 32, smoothing: 0.005}}
      - {class_path: giemsa.explain.Lime, init_args: {superpixels: 100}}

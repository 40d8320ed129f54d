# Adapt giemsa's own model, or that of --ckpt_path, to your fields: reviewed, annotated or of healthy people.
ckpt_path: shipped
model:
  class_path: giemsa.lightning_modules.FieldClassifier
  init_args:
    augmentation: {flips: true, zoom: 0.15, stain: 0.7, background: 0.0, shading: 0.0, blur: 0.02, noise: 0.02, spared: 0.4}
data:
  class_path: giemsa.datamodules.LocalFields
  init_args: {batch_size: 64, cells_per_epoch: 2048, drawn_fields: 0, download: false, patient_pattern: null, split_by: patient}
finetuning:
  # A few fields' statistics would replace those of the whole training set.
  freeze_batchnorm: true
  stages:
    - {epochs: 10, lr: 5.0e-4, unfreeze: all, schedule: one_cycle}
explanations:
  class_path: giemsa.callbacks.ImageExplanations
  init_args:
    samples_on_cpu: 6
    methods: [class_path: giemsa.explain.LayerCam, class_path: giemsa.explain.Shap, class_path: giemsa.explain.Lime]

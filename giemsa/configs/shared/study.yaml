# What the image study's presets share. Each adds its backbone and the layers that its second stage unfreezes.
model:
  class_path: giemsa.lightning_modules.ImageClassifier
  init_args: {image_size: 224, dropout: 0.5}
data:
  class_path: giemsa.datamodules.CellImages
  init_args: {batch_size: 32, download: true}
finetuning: {plateau_factor: 0.1, plateau_patience: 2, min_lr: 1.0e-7}
explanations:
  class_path: giemsa.callbacks.ImageExplanations
  init_args:
    samples_on_cpu: 4
    colormap: jet
    opacity: 0.4
    methods:
      - {class_path: giemsa.explain.GradCam, init_args: {layer: last, recentre: false}}
      - {class_path: giemsa.explain.Shap, init_args: {samples: 50, smoothing: 0.0}}
      - {class_path: giemsa.explain.Lime, init_args: {samples: 1000, superpixels: null, hide: black, top: 5, floor: 0.0}}

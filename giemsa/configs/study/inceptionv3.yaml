# The study's recipe on InceptionV3.
model:
  init_args:
    backbone: inception_v3
finetuning:
  stages:
    - {epochs: 20, lr: 1.0e-3}
    - {epochs: 10, lr: 1.0e-5, unfreeze: [Mixed_7c]}

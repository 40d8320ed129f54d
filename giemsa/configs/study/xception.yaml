# The study's recipe on Xception.
model:
  init_args:
    backbone: legacy_xception
finetuning:
  stages:
    - {epochs: 20, lr: 1.0e-3}
    - {epochs: 10, lr: 1.0e-5, unfreeze: [block12, conv3, bn3, conv4, bn4]}

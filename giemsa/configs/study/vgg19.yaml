# The study's recipe on VGG19.
model:
  init_args:
    backbone: vgg19.tv_in1k
    # The study pools the last convolution; VGG's own dense layers are not used.
    drop_layers: [pre_logits]
finetuning:
  stages:
    - {epochs: 20, lr: 1.0e-3}
    - {epochs: 10, lr: 1.0e-5, unfreeze: [features.28, features.30, features.32, features.34]}

# The study's recipe on Inception-ResNetV2.
model:
  init_args:
    backbone: inception_resnet_v2.tf_in1k
finetuning:
  stages:
    - {epochs: 20, lr: 1.0e-3}
    - {epochs: 10, lr: 1.0e-5, unfreeze: [block8, conv2d_7b]}

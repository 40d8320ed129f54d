# The study's recipe on ResNet18.
model:
  init_args:
    backbone: resnet18.a1_in1k
finetuning:
  stages:
    - {epochs: 20, lr: 1.0e-3}
    - {epochs: 10, lr: 1.0e-5, unfreeze: [layer4]}

# The study's recipe on MobileNetV2.
model:
  init_args:
    backbone: mobilenetv2_100.ra_in1k
finetuning:
  stages:
    - {epochs: 20, lr: 1.0e-3}
    - {epochs: 10, lr: 1.0e-5, unfreeze: [blocks.5.2, blocks.6, conv_head, bn2]}

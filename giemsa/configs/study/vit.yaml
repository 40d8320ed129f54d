# The study's recipe on ViT-B/16.
model:
  init_args:
    backbone: vit_base_patch16_224
finetuning:
  stages:
    - {epochs: 20, lr: 1.0e-3}
    - {epochs: 10, lr: 1.0e-5, unfreeze: [blocks.11, norm]}

# All GPUs of one machine. They share the batch, so the recipe stays the same.
trainer: {accelerator: gpu, devices: auto, strategy: ddp, sync_batchnorm: true}

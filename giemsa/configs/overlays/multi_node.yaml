# GPUs on several nodes; give --trainer.num_nodes and --trainer.devices.
trainer: {accelerator: gpu, devices: auto, num_nodes: 2, strategy: ddp, sync_batchnorm: true}

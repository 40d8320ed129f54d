# All cores of one TPU VM; needs the tpu extra.
trainer: {accelerator: tpu, devices: auto, precision: 32-true}
checkpoints: {every_minutes: 2}

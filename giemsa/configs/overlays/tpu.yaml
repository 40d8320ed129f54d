# All cores of one TPU VM; needs the tpu extra. To train in bf16, add --trainer.precision bf16-mixed.
trainer: {accelerator: tpu, devices: auto, precision: 32-true}
checkpoints: {every_minutes: 2}

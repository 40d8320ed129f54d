# What giemsa diagnose starts from. The classifier comes from --ckpt_path, or is the shipped one.
model:
  class_path: giemsa.lightning_modules.FieldReader
data:
  class_path: giemsa.datamodules.Photographs
# The checkpoint holds the threshold, so any other value of these is refused.
evaluation: {calibrate: true, threshold: null, target_sensitivity: null, refer_below: 0.8, prevalence: null}

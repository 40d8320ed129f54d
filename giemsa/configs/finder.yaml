# The cell finder for whole fields, trained on fields that giemsa draws itself.
model:
  class_path: giemsa.lightning_modules.CellFinder
data:
  class_path: giemsa.datamodules.DrawnFields
  init_args: {fields: 14000, batch_size: 16}
trainer:
  max_epochs: 12

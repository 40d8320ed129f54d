# The finder of white cells that tells a thick smear's magnification, trained on fields that giemsa draws itself.
model:
  class_path: giemsa.lightning_modules.CellFinder
  init_args: {kinds: [white_cell, red_cell], working_width: 16}
data:
  class_path: giemsa.datamodules.DrawnFields
  init_args: {fields: 20000, batch_size: 16}
trainer:
  max_epochs: 5

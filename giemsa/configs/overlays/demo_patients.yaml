# With diagnose: drawn photographs of four patients and of healthy controls.
data:
  class_path: giemsa.datamodules.DrawnPatients

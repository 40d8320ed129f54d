# A clinic's table: five ensembles and logistic regression, tuned and explained.
model:
  class_path: giemsa.lightning_modules.ClinicalEnsembles
data:
  class_path: giemsa.datamodules.ClinicalTable
evaluation:
  # With a rare target, a calibrated probability seldom reaches 0.5.
  threshold: balanced
explanations:
  class_path: giemsa.callbacks.TableExplanations

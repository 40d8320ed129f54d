# The clinical job on a synthetic table.
model:
  class_path: giemsa.lightning_modules.ClinicalEnsembles
  init_args: {candidates: 3, cv_folds: 3}
data:
  class_path: giemsa.datamodules.SyntheticTable
evaluation:
  threshold: balanced
explanations:
  class_path: giemsa.callbacks.TableExplanations
  init_args: {samples: 60}

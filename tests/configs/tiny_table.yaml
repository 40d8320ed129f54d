model:
  init_args: {models: [logistic_regression], candidates: 2, cv_folds: 3}
explanations:
  init_args: {samples: 0}

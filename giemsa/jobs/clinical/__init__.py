"""The job of the clinical ensembles."""

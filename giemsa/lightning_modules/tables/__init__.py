"""The clinical ensembles and their parts."""

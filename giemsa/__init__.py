"""Train, test and explain malaria classifiers on blood-smear cells and clinical tables."""

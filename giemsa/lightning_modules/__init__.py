"""The image classifier and the clinical ensembles."""

from giemsa.lightning_modules.base import Classifier
from giemsa.lightning_modules.clinical_ensembles import ClinicalEnsembles
from giemsa.lightning_modules.image_classifier import ImageClassifier

__all__ = ["Classifier", "ClinicalEnsembles", "ImageClassifier"]

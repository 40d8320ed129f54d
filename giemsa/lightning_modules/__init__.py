"""The models: what they have in common, the image classifier and the clinical ensembles."""

from giemsa.lightning_modules.base import Classifier, Model
from giemsa.lightning_modules.ensemble import Ensemble
from giemsa.lightning_modules.fields.cell_finder import CellFinder
from giemsa.lightning_modules.fields.field_classifier import FieldClassifier
from giemsa.lightning_modules.fields.field_reader import FieldReader
from giemsa.lightning_modules.fields.thick_classifier import ThickClassifier
from giemsa.lightning_modules.images.classifier import ImageClassifier
from giemsa.lightning_modules.tables.ensembles import ClinicalEnsembles

__all__ = [
    "CellFinder",
    "Classifier",
    "ClinicalEnsembles",
    "Ensemble",
    "FieldClassifier",
    "FieldReader",
    "ImageClassifier",
    "Model",
    "ThickClassifier",
]

"""Attribution methods, and the measures that say whether to believe them."""

from giemsa.explain.grad_cam import GradCam, GradCamPlusPlus, LayerCam
from giemsa.explain.gradients import IntegratedGradients, Shap
from giemsa.explain.method import Attribution, Method, Subject
from giemsa.explain.superpixels import Lime

__all__ = [
    "Attribution",
    "GradCam",
    "GradCamPlusPlus",
    "IntegratedGradients",
    "LayerCam",
    "Lime",
    "Method",
    "Shap",
    "Subject",
]

"""The explanations, as a step at the end of a run."""

from collections.abc import Sequence
from typing import Any

from giemsa.callbacks.base import JobCallback
from giemsa.callbacks.evaluation import Evaluation
from giemsa.errors import UserError
from giemsa.explain import GradCam, GradCamPlusPlus, IntegratedGradients, Lime, Method, Shap
from giemsa.explain.faithfulness import RandomMap
from giemsa.explain.settings import ExplanationSettings, ImageExplanationSettings, TableExplanationSettings
from giemsa.inputs import Purpose
from giemsa.jobs.base import AnyJob
from giemsa.jobs.finishing import FinishingPlan

MAX_SAMPLES = 5000


class Explanations(JobCallback):
    """Has the job explain some of its cases after fit, test or predict.

    Args:
        samples: How many cases are explained; 0 turns it off.
        thorough: Also run the slower methods and checks, as `giemsa explain` does.
    """

    needs = Evaluation

    def __init__(self, samples: int | None = None, thorough: bool = False) -> None:
        if samples is not None and not 0 <= samples <= MAX_SAMPLES:
            raise UserError(f"--explanations.samples must be 0 to {MAX_SAMPLES:,}.")
        self.samples, self.thorough = samples, thorough
        self.settings = ExplanationSettings(samples, thorough)

    def check(self, job: AnyJob, purpose: Purpose) -> None:
        if self.samples != 0:
            job.check_explanations(self.settings)

    def add_step(self, plan: FinishingPlan) -> None:
        if self.samples != 0:
            plan.explanations = self.settings


class ImageExplanations(Explanations):
    """Maps for true and false positives and negatives, each measured against a random map.

    Args:
        methods: Grad-CAM, SHAP and LIME by default. Any subclass of `giemsa.explain.Method` can be listed.
        samples_on_cpu: The number of cases on a CPU, where `samples` is not set. On a GPU it is 96.
        colormap: A Matplotlib colour map for maps without a sign. The default suits colour-blind readers.
        opacity: How strongly a map covers the image.
    """

    def __init__(
        self,
        methods: Sequence[Method] | None = None,
        samples_on_cpu: int = 96,
        colormap: str = "viridis",
        opacity: float = 0.55,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        methods = list(methods or [GradCam(), Shap(), Lime()])
        if self.thorough:
            cam = next((method for method in methods if isinstance(method, GradCam)), GradCam())
            listed = {method.name for method in methods}
            slower = (GradCamPlusPlus(cam.layer, cam.recentre), IntegratedGradients())
            methods += [method for method in slower if method.name not in listed]
        names = [method.name for method in methods] + [RandomMap.name, "image"]
        if len(set(names)) < len(names) or not all(name.isidentifier() for name in names):
            raise UserError(f"Each of explanations.methods needs a one-word name of its own; they are {names[:-2]}.")
        self.settings = ImageExplanationSettings(
            self.samples, self.thorough, methods, samples_on_cpu, colormap, opacity
        )


class TableExplanations(Explanations):
    """SHAP for every model, permutation importance, and SHAP and LIME for single patients.

    Args:
        patients: Patients, or row ids, to explain one by one. By default, one of each outcome.
    """

    def __init__(self, patients: list[str | int] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.settings = TableExplanationSettings(self.samples, self.thorough, [str(name) for name in patients or []])

"""The model for thin smears."""

from dataclasses import replace
from functools import partial
from typing import Any

from giemsa.checkpoint import KEY, Checkpoint
from giemsa.errors import UserError
from giemsa.evaluation.decision import Decision
from giemsa.evaluation.image_domain import ImageDomain
from giemsa.fields.operating_point import OperatingPoint
from giemsa.fields.scorer import FieldScorer
from giemsa.fields.screening import Screening
from giemsa.fields.stain import FieldCrops
from giemsa.fields.thin import ThinFilm, find_red_cells
from giemsa.lightning_modules.fields.field_model import FAST_RATE, FieldModel
from giemsa.migration import migrate_checkpoint


class FieldClassifier(FieldModel):
    """Calls the red cells that the shipped finder finds in a thin smear.

    Args:
        prevalence: The share of infected red cells that the probabilities are calibrated for.
        least_sensitivity: The threshold is lowered, if need be, to find this share of the infected validation cells.
    """

    film = ThinFilm()
    examples = "giemsa.datamodules.fields.thin_examples.ThinExamples"
    job = "giemsa.jobs.fields.thin_job.ThinJob"
    # A model of single cells can be adapted to whole fields, which changes its class.
    training_settings = (*FieldModel.training_settings, "prevalence", "least_sensitivity", "class_path")

    def __init__(self, prevalence: float = 0.01, least_sensitivity: float = 0.85, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not (0 < prevalence < 1 and 0 <= least_sensitivity <= 1):
            raise UserError("--model.prevalence and least_sensitivity lie between 0 and 1.")
        self.prevalence = self.hparams["prevalence"] = float(prevalence)
        self.least_sensitivity = self.hparams["least_sensitivity"] = float(least_sensitivity)

    def field_scorer(self) -> FieldScorer:
        return self._scorer(self.operating_point.screening)

    def evaluation_scorer(self) -> FieldScorer:
        """It spares no cell. The job applies the screening to its scores, and so can count what that loses."""
        return self._scorer(Screening())

    def gives_way_to(self, trained: type) -> bool:
        """The `adapt` preset names this class, and takes the models of every film."""
        return issubclass(trained, FieldModel) and not isinstance(self, trained)

    def ensemble_task(self) -> dict[str, object]:
        return {"kind": "Fields", "classes": self.classes, "prevalence": self.prevalence}

    def parameter_groups(self) -> list[dict[str, Any]]:
        others = [weights for name, weights in self.named_parameters() if not name.startswith("screen.")]
        return [
            {"params": others},
            {"params": self.screen.parameters(), "lr": FAST_RATE * (self.lr or self.default_lr)},
        ]

    def restore(self, checkpoint: Checkpoint) -> None:
        """From a model of single cells, it takes the large network and its calibration."""
        entry = migrate_checkpoint(checkpoint)[KEY]
        if "domain" not in entry["model"]:
            return super().restore(checkpoint)
        if len(entry["classes"]) != 2 or not ImageDomain(**entry["model"]["domain"]).takes_cells:
            raise UserError("Only a model of single cells, infected or not, can be adapted to whole fields.")
        self.operating_point = OperatingPoint(Decision(**entry["decision"]))
        self.on_load_checkpoint(
            checkpoint | {KEY: entry | {"model": self.own_state() | {"backbone": entry["model"].get("backbone")}}}
        )
        self.load_state_dict(self.state_dict() | checkpoint["state_dict"])

    def _scorer(self, screening: Screening) -> FieldScorer:
        classifier = replace(self.crop_classifier("stage"), screen=self.screen, screening=screening)
        return FieldScorer(self.film, partial(find_red_cells, device=self.device), FieldCrops, classifier)

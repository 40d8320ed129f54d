"""The model for thin smears."""

from dataclasses import replace
from functools import partial
from typing import Any

from giemsa.checkpoint import KEY, Checkpoint
from giemsa.errors import UserError, format_series
from giemsa.evaluation.decision import Decision
from giemsa.evaluation.image_domain import ImageDomain
from giemsa.fields.objects import PARASITE, RED_CELL, WHITE_CELL
from giemsa.fields.operating_point import OperatingPoint
from giemsa.fields.scorer import FieldScorer
from giemsa.fields.screening import Screening
from giemsa.fields.stain import FieldCrops
from giemsa.fields.thin import ThinFilm, enlargement_odds, find_thin_objects
from giemsa.inputs import ImageTrainingData
from giemsa.lightning_modules.fields.field_model import FAST_RATE, FieldModel
from giemsa.migration import migrate_checkpoint

# A model that has seen fewer healthy white cells, or spots, would take every one for a parasite.
_FEWEST_HEALTHY = 100
_OTHER_KINDS = {WHITE_CELL: "white cells", PARASITE: "stained spots between the cells"}


class FieldClassifier(FieldModel):
    """Calls the objects that the shipped finder finds in a thin smear.

    Args:
        prevalence: The share of infected red cells that the probabilities are calibrated for.
        least_sensitivity: The threshold is lowered, if need be, to find this share of the infected validation cells.
        every_object: Also learn to score white cells, which may be dark parasites, and stained spots between the cells.
        enlargement: The log-odds that a red cell gains by being a quarter wider than is typical of its field.
    """

    film = ThinFilm()
    examples = "giemsa.datamodules.fields.thin_examples.ThinExamples"
    job = "giemsa.jobs.fields.thin_job.ThinJob"
    reviewed_job = "giemsa.jobs.fields.reviewed_job.ReviewedThinJob"
    # A model of single cells can be adapted to whole fields, which changes its class.
    training_settings = (
        *FieldModel.training_settings,
        "prevalence",
        "least_sensitivity",
        "every_object",
        "enlargement",
        "class_path",
    )

    def __init__(
        self,
        prevalence: float = 0.01,
        least_sensitivity: float = 0.85,
        every_object: bool = False,
        enlargement: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not (0 < prevalence < 1 and 0 <= least_sensitivity <= 1):
            raise UserError("--model.prevalence and least_sensitivity lie between 0 and 1.")
        if not 0 <= enlargement <= 5:
            raise UserError("--model.enlargement lies from 0 to 5.")
        self.prevalence = self.hparams["prevalence"] = float(prevalence)
        self.least_sensitivity = self.hparams["least_sensitivity"] = float(least_sensitivity)
        self.enlargement = self.hparams["enlargement"] = float(enlargement)
        self.hparams["every_object"] = every_object
        self.kinds = (RED_CELL, WHITE_CELL, PARASITE) if every_object else (RED_CELL,)
        self.scored_kinds = [RED_CELL]

    def field_scorer(self) -> FieldScorer:
        return self._scorer(self.operating_point.screening)

    def evaluation_scorer(self) -> FieldScorer:
        """It spares no cell. The job applies the screening to its scores, and so can count what that loses.

        Nobody asks that of the model that another started from.
        """
        return self.field_scorer() if self.is_starting_model else self._scorer(Screening())

    def describe_scoring(self) -> list[str]:
        sentences = []
        if others := [_OTHER_KINDS[kind] for kind in self.scored_kinds if kind in _OTHER_KINDS]:
            sentences.append(f"The {format_series(others)} were scored too, and counted as infected where called.")
        if self.enlargement:
            sentences.append(f"An enlarged red cell gained up to {self.enlargement:g} in log-odds.")
        if credits := self.card.get("credits"):
            sentences.append(f"The weights came from giemsa's own model, which learned from drawn fields, {credits}.")
        return sentences

    def gives_way_to(self, trained: type) -> bool:
        """The `adapt` preset names this class, and takes the models of every film."""
        return issubclass(trained, FieldModel) and not isinstance(self, trained)

    def ensemble_task(self) -> dict[str, object]:
        return {"kind": "Fields", "classes": self.classes, "prevalence": self.prevalence}

    def learn_about(self, training: ImageTrainingData) -> None:
        super().learn_about(training)
        healthy = training.train_rows[training.labels[training.train_rows] == 0]
        counts = training.samples["kind"].iloc[healthy].value_counts()
        self.scored_kinds = [
            kind for kind in self.kinds if kind in self.scored_kinds or counts.get(kind, 0) >= _FEWEST_HEALTHY
        ]

    def own_state(self) -> dict[str, Any]:
        return super().own_state() | {"scored_kinds": self.scored_kinds}

    def restore_own_state(self, state: dict[str, Any]) -> None:
        super().restore_own_state(state)
        self.scored_kinds = list(state["scored_kinds"])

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
        prior = partial(enlargement_odds, most=self.enlargement)
        classifier = replace(self.crop_classifier("stage"), screen=self.screen, screening=screening, prior=prior)
        finder = partial(find_thin_objects, device=self.device, spots=PARASITE in self.scored_kinds)
        return FieldScorer(self.film, self.scored_kinds, finder, FieldCrops, classifier)

"""The job of a model that is adapted from a review, whose held-out cells are mostly unjudged."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.annotations.meanings import INFECTED, UNINFECTED
from giemsa.datamodules.fields.verdicts import SURVEY
from giemsa.evaluation.decision import DecisionSettings
from giemsa.evaluation.intervals import Estimate, estimate
from giemsa.evaluation.predictions import PREDICTED
from giemsa.evaluation.records import Summary
from giemsa.fields.operating_point import OperatingPoint
from giemsa.fields.unjudged import Unjudged, about_too_few, can_be_measured, share_called
from giemsa.inputs import Purpose
from giemsa.jobs.base import Rows
from giemsa.jobs.classification.summary import card_of
from giemsa.jobs.fields.job import F, FieldsJob
from giemsa.jobs.fields.presumed_cells import presume_labels
from giemsa.jobs.fields.reviewed_results import ReviewFigures, read_results
from giemsa.jobs.fields.thin_job import ThinJob
from giemsa.lightning_modules.fields.field_classifier import FieldClassifier
from giemsa.lightning_modules.fields.field_model import FieldModel
from giemsa.report.results import Results

_DRAWS = 201
# In average precision. Where verdicts are few, the draws lean towards the model that chose them.
_SMALLEST_LOSS = 0.1
_WORSE = (
    "The adapted model seems to rank the held-out cells worse. Judge more cells, and keep the earlier model so far."
)
_FEWEST_TO_HELP = 10
_TOO_FEW_TO_HELP = (
    f"The review confirmed fewer than {_FEWEST_TO_HELP} parasites, and so few have made a model worse. Judge more "
    "cells, and keep the earlier model so far."
)
_OF_THE_FIGURES = (
    "The cells to judge were chosen by the starting model's scores, and in part at random. The labels of the unjudged "
    f"held-out cells were drawn {_DRAWS} times from a curve of the chance of a parasite against the scores, fitted to "
    "the verdicts. The calibration was fitted on the median draw. Intervals allow for those draws, and for "
    "resampling patients."
)


class Reviewed(FieldsJob[F]):
    """It goes before a film's job, whose `match` must index the reviewed objects by row of the samples table.

    It gives no figure that is measured on the judged cells alone, since the starting model chose them.
    """

    # The film's metric of false alarms, and the columns of predictions.csv that say where an object is.
    alarms: ClassVar[str]
    placed_by: ClassVar[list[str]] = []

    @abstractmethod
    def count_chances(self, cells: pd.DataFrame, parasites: np.ndarray) -> float:
        """What false alarms are divided by, if the cells at these positions are the parasites."""

    def before_epoch(self) -> None:
        if not self.data.presumed:
            self.data.presumed = presume_labels(self.model, self.data, self._as_the_queue_saw("train"))

    def evaluate(self, rows: Mapping[str, Rows], purpose: Purpose, settings: DecisionSettings) -> None:
        files, model, start = self.files, self.model, self.model.starting_model
        assert start is not None
        objects, fields = self.match(rows), self.scored_fields(rows)
        own = objects[objects["is_unjudged_source"]]
        before, truths, chances = self._guess(own, start)
        is_usual = objects.index.isin(own.index[sorted(truths, key=len)[_DRAWS // 2]])
        is_guess = objects["is_sample"] & (objects["label"] == "")
        drawn = objects["label"].mask(is_guess, np.where(is_usual, INFECTED, UNINFECTED))
        is_doubted = is_guess & is_usual & (chances.reindex(objects.index) < 0.5)
        self.fit_operating_point(objects.assign(label=drawn, is_doubted=is_doubted), fields, settings)
        calls, figures = self.call(objects, model.operating_point), self._count_verdicts()
        if figures["too_few"]:
            model.operating_point = _without_own_sensitivity(model.operating_point, start.operating_point)
        else:
            for moment, called in (("before", before), ("after", calls.loc[own.index])):
                figures[moment] = self._measure(own, truths, (called["prediction"] == INFECTED).to_numpy())  # type: ignore[literal-required]
        summary, metrics = self.summarise(purpose), {"val": figures["after"]}
        if (
            _ranking(calls.loc[own.index], truths) < _ranking(before, truths) - _SMALLEST_LOSS
            and not figures["too_few"]
        ):
            summary["caveats"].insert(0, _WORSE)
        if (self.data.samples.query("is_unjudged_source")["label"] == INFECTED).sum() < _FEWEST_TO_HELP:
            summary["caveats"].insert(0, _TOO_FEW_TO_HELP)
        columns = [*PREDICTED, "source", *self.placed_by, *self.subtype_columns, "found"]
        files.write(files.predictions, calls[calls["is_sample"]].filter(columns))
        files.write(files.summary, summary)
        files.write(files.metrics, metrics)
        files.write(files.details, figures)
        self.save_model(card_of(summary, metrics))

    def for_the_threshold(self, found: pd.DataFrame) -> pd.DataFrame:
        """It does not reach down for parasites that are more likely not there."""
        sure = found[~found["is_doubted"]]
        return sure if sure["label"].eq(INFECTED).any() else found

    def results(self) -> Results:
        return read_results(self.files)

    def describe_intervals(self, samples: pd.DataFrame, unit: str, summary: Summary, metrics: dict[str, Any]) -> str:
        return _OF_THE_FIGURES

    def _as_the_queue_saw(self, *splits: str) -> pd.DataFrame:
        """The reviewed photographs' cells. Verdicts stand for unjudged cells only by the scores that chose them."""
        start, samples = self.model.starting_model, self.data.samples
        assert start is not None
        rows = np.flatnonzero(samples["is_unjudged_source"] & samples["split"].isin(splits))
        scored = self.match(self.score_alone(start, rows))
        return self.call(scored[scored["is_sample"]], start.operating_point)

    def _guess(self, held_out: pd.DataFrame, start: FieldModel) -> tuple[pd.DataFrame, list[np.ndarray], pd.Series]:
        """Of the held-out cells: the starting model's calls, draws of the parasites among them, and each one's chance.

        The starting model learned from none of the verdicts, so they all shape the curve. The new model's scores count
        only where they are held out. Having no calibration yet, they take the old ones' values in their own order.
        """
        called = self._as_the_queue_saw("train", "val")
        # The new model may score kinds of object that the old one did not.
        unscored = held_out.drop(called.index, errors="ignore").assign(probability=0.0, prediction=UNINFECTED)
        cells = pd.concat([called, unscored])
        old, places = cells["probability"].to_numpy(), cells.index.get_indexer(held_out.index)
        new = old.copy()
        new[places] = np.sort(old[places])[held_out["log_odds"].fillna(-np.inf).to_numpy().argsort().argsort()]
        verdicts = cells["label"].map({INFECTED: 1.0, UNINFECTED: 0.0}).to_numpy()
        is_chosen, weights = (cells["model"] == start.mark).to_numpy(), cells["weight"].to_numpy()
        unjudged = Unjudged(np.array([old, np.sqrt(old * new), new]), cells["unit"], verdicts, is_chosen, weights)
        truths = [np.flatnonzero(np.isin(places, truth)) for truth in unjudged.draws(_DRAWS)]
        return cells.iloc[places], truths, pd.Series(unjudged.chances, cells.index)

    def _count_verdicts(self) -> ReviewFigures:
        assert self.model.starting_model is not None
        cells = self.data.samples[self.data.samples["is_unjudged_source"]]
        asked = cells[cells["model"] == self.model.starting_model.mark]
        is_held_out = (asked["label"] == INFECTED) & (asked["split"] == "val")
        counts = int((asked["chosen"] == SURVEY).sum()), int(is_held_out.sum())
        return {
            "sources": self.data.describe()[: len(self.data.sources)],
            "presumed": {label: len(rows) for label, rows in self.data.presumed.items()},
            "too_few": "" if can_be_measured(*counts) else about_too_few(*counts),
            "before": {},
            "after": {},
        }

    def _measure(self, cells: pd.DataFrame, truths: list[np.ndarray], is_called: np.ndarray) -> dict[str, Estimate]:
        weights = cells["weight"].to_numpy()
        alarms = [
            (weights @ is_called - weights[one] @ is_called[one]) / self.count_chances(cells, one) for one in truths
        ]
        return {
            "sensitivity": share_called(truths, is_called, cells["unit"], weights),
            self.alarms: estimate(*np.quantile(alarms, [0.5, 0.025, 0.975])),
        }


class ReviewedThinJob(Reviewed[FieldClassifier], ThinJob):
    alarms = "false_alarms"

    def count_chances(self, cells: pd.DataFrame, parasites: np.ndarray) -> float:
        weights = cells["weight"].to_numpy()
        return float(weights.sum() - weights[parasites].sum()) / 1000


def _ranking(calls: pd.DataFrame, truths: list[np.ndarray]) -> float:
    """The mean average precision over the draws."""
    ranks = calls["probability"].rank(method="first", ascending=False).to_numpy()
    return float(
        np.mean([np.mean(np.arange(1, len(one) + 1) / np.sort(ranks[one])) for one in truths if len(one)] or 0)
    )


def _without_own_sensitivity(point: OperatingPoint, start: OperatingPoint) -> OperatingPoint:
    """`diagnose` then expects of this laboratory's parasites what it did before."""
    laboratories = [replace(one, parasites=None, names_gametocytes=False) for one in point.laboratories]
    return replace(point, laboratories=laboratories, sensitivity=start.sensitivity, borrows_sensitivity=True)

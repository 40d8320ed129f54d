"""The job of a model for whole fields: its cells are scored as `diagnose` would call them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from giemsa.batches import FieldBatch, Outputs
from giemsa.datamodules.fields.annotated_fields import CLASSES, AnnotatedFields
from giemsa.datamodules.fields.annotations.meanings import INFECTED
from giemsa.datamodules.fields.drawn_source import DRAWN
from giemsa.datamodules.fields.memory import EARLIER, choose_memory
from giemsa.errors import UserError
from giemsa.evaluation.decision import Decision, DecisionSettings, fit_decision, to_logits
from giemsa.evaluation.image_content import CELLS
from giemsa.evaluation.image_domain import measure_images
from giemsa.evaluation.patients import per_patient
from giemsa.evaluation.predictions import Reason, called, predictions_table, refer, withhold
from giemsa.evaluation.records import Summary
from giemsa.evaluation.shortcut import fit_shortcut
from giemsa.files import read_json
from giemsa.inputs import Purpose
from giemsa.jobs.base import Rows
from giemsa.jobs.cells import label_review
from giemsa.jobs.cells.job import CellsJob
from giemsa.jobs.fields import measures
from giemsa.jobs.fields.hard_cells import find_hard_rows
from giemsa.jobs.fields.methods import describe_fields
from giemsa.jobs.fields.preview import LEGEND, write_previews
from giemsa.jobs.fields.results import FieldsFiles, FieldsSummary, draw_plots, read_results
from giemsa.jobs.methods import Course
from giemsa.jobs.subgroups import extras_beside
from giemsa.lightning_modules.fields.field_classifier import FieldClassifier
from giemsa.lightning_modules.images.classifier import ImageClassifier
from giemsa.report.methods import Methods
from giemsa.report.results import Results
from giemsa.runtime.modes import evaluating

_SCORES = ["screened", "first_view", "all_views"]
# The log-odds of an infected cell that the finder missed.
_NOT_FOUND = -1e4
_CELLS_AT_ONCE = 64
_FEWEST_CONTROL_CELLS = 50
_ON_THE_CARD = ("counts", "unit", "synthetic", "split_by", "confounded", "borrows_sensitivity")


class FieldsJob(CellsJob):
    model: FieldClassifier
    data: AnnotatedFields
    input_note = (
        "Each image must be one red cell in giemsa's standard stain, as `giemsa.fields.stain.FieldCrops` cuts it out. "
        "A plain crop of a photograph gives wrong answers."
    )

    def rows(self, samples: Tensor, outputs: Outputs) -> dict[str, Rows]:
        return {"scores": Rows(samples, _as_columns(outputs))}

    def after_epoch(self) -> None:
        self.data.hard_rows = find_hard_rows(self.model, self.data)

    def describe_cache(self, trained: list[list[nn.Module]], precision: str) -> list[str]:
        return []

    def enter_stage(self, trained: list[list[nn.Module]], stage: int) -> list[str]:
        """Grafted cells never repeat, so no feature can be cached."""
        return []

    def preview(self) -> list[str]:
        drawn = write_previews(self.files, self.data)
        return [f"Look at the {len(drawn)} fields in {self.files.root / 'boxes'}. {LEGEND}"] * bool(drawn)

    def evaluate(self, rows: Mapping[str, Rows], purpose: Purpose, settings: DecisionSettings) -> None:
        files, model, data = self.files, self.model, self.data
        cells = self._with_scores(data.samples.iloc[rows["scores"].samples.numpy()], rows["scores"].values)
        if purpose.learns:
            self._calibrate(cells[(cells["split"] == "val") & cells["found"]], settings)
        cells, summary = self._screened_calls(cells, purpose)
        unlabelled = self._call_unlabelled(cells) if purpose.needs_labels else None
        if not (metrics := self.write_calls(cells, summary, purpose, unlabelled)):
            return
        suspects = [cells[cells["found"]]]
        if purpose.learns:
            assert unlabelled is not None
            model.memory = choose_memory(data.samples, data.pixels.array, data.hard_rows, data.seed)
            by_source = measures.representative(cells[cells["split"] == "val"]).groupby("source")
            alarms = {str(name): measures.false_alarms_by_unit(own, unlabelled) for name, own in by_source}
            summary["borrows_sensitivity"] = INFECTED in read_json(FieldsFiles(files.root).details)["stand_ins"]
            self._save_model(alarms, summary, metrics)
            suspects.append(label_review.call_training_cells(self.trainer, model, data, self._reviewed_rows()))
        label_review.write_review(files, model, data, pd.concat(suspects))

    def call_as_member(self, rows: Mapping[str, Rows], purpose: Purpose) -> tuple[pd.DataFrame, Summary]:
        """Without the shortcut, whose scores for the cells that it passes over are no calibrated probabilities."""
        cells = self._with_scores(self.data.samples.iloc[rows["scores"].samples.numpy()], rows["scores"].values)
        return self._screened_calls(cells.assign(screened=np.inf, first_view=cells["all_views"]), purpose)

    def write_calls(
        self, cells: pd.DataFrame, summary: Summary, purpose: Purpose, unlabelled: pd.DataFrame | None = None
    ) -> dict[str, Any]:
        """Without the calls on the `unlabelled` cells, the limit of detection is unknown."""
        files = FieldsFiles(self.files.root)
        scored = {split: measures.representative(part) for split, part in cells.groupby("split")}
        predictions = cells.loc[:, :"found"].assign(in_metrics=cells.index.isin(pd.concat(scored.values()).index))
        extras = extras_beside(predictions, self.data.grouping)
        files.write(files.predictions, predictions.join(extras.columns))
        if len(patients := per_patient(called(predictions), CLASSES)):
            files.write(files.patients, patients)
        files.write(files.summary, summary | extras.names)
        if not purpose.needs_labels:
            return {}
        metrics = {}
        for split, part in scored.items():
            units = pd.DataFrame() if unlabelled is None else measures.false_alarms_by_unit(part, unlabelled)
            metrics[split] = measures.measure_cells(part) | {"detection_limit": measures.detection_limit(part, units)}
        files.write(files.metrics, metrics)
        files.write(files.sources, measures.measure_sources(cells))
        extras.measure(files, scored[min(scored)], measures.measure_cells, measures.SOURCE_METRICS)
        files.write(files.details, self._details(cells, purpose))
        draw_plots(files, pd.concat(scored.values()), self.data.pixels.array, metrics)
        return metrics

    def results(self) -> Results:
        files = FieldsFiles(self.files.root)
        return read_results(files) if files.metrics.exists() else super().results()

    @classmethod
    def prepare_to_share(cls, model: ImageClassifier) -> list[str]:
        assert isinstance(model, FieldClassifier)
        model.laboratories = [laboratory.without_patients() for laboratory in model.laboratories]
        return [
            "For each laboratory, the range of its fields' colours and sizes, and the distribution of false-alarm "
            "rates that was fitted to its validation patients. The counts of single patients are left out."
        ]

    def describe_methods(self, course: Course) -> Methods:
        return describe_fields(self.trainer, self.model, self.data, self.files, course)

    def explainable_predictions(self) -> pd.DataFrame:
        """Cells of whole fields where there are any. An adapted model has only validation cells to show."""
        cells = self.called_samples()
        cells = cells[cells["found"] & ((cells["split"] != "val") | (cells["split"] == "val").all())]
        return measures.representative(cells.assign(field=self.data.samples["field"]))

    def _with_scores(self, cells: pd.DataFrame, values: Tensor) -> pd.DataFrame:
        if not values.isfinite().all():
            raise UserError("The model's outputs are not finite: its training diverged. Train with a lower rate.")
        scores = dict(zip(_SCORES, values.double().numpy().T, strict=False))
        named = {f"{kind}_called": names for kind, names in self.model.name_subtypes(values[:, len(_SCORES) :]).items()}
        return cells.assign(**scores, **named, unit=self.data.units(cells))

    def _calibrate(self, cells: pd.DataFrame, settings: DecisionSettings) -> None:
        model, chosen = self.model, measures.representative(cells)
        if chosen["label"].nunique() < 2:
            raise UserError("The finder missed every infected validation cell. Look at the boxes with giemsa check.")
        labels = (chosen["label"] == INFECTED).to_numpy(dtype=int)
        model.decision = fit_decision(to_logits(chosen["all_views"]), labels, settings, model.prevalence)
        if settings.target_sensitivity is None and model.least_sensitivity:
            probability = model.decision.probabilities(to_logits(chosen["all_views"]))[:, 1]
            highest = measures.highest_threshold(
                chosen.assign(probability=probability), model.least_sensitivity, model.prevalence
            )
            model.decision = replace(model.decision, threshold=min(model.decision.threshold, highest))
        hits = cells[(cells["label"] == INFECTED) & self._whole_model_calls(cells)]
        model.shortcut = fit_shortcut(*(hits[name].to_numpy() for name in ("screened", "first_view", "source")))

    def _whole_model_calls(self, cells: pd.DataFrame) -> np.ndarray:
        decision = self.model.decision
        return decision.calls(decision.probabilities(to_logits(cells["all_views"]))) == 1

    def _call(self, cells: pd.DataFrame) -> pd.DataFrame:
        """The columns of predictions.csv, up to `found`, and then the others."""
        log_odds = np.where(cells["found"], self.model.shortcut.log_odds(*cells[_SCORES].to_numpy().T), _NOT_FOUND)
        table = predictions_table(cells, to_logits(log_odds), CLASSES, self.model.decision)
        subtypes = [name for kind, known in self.model.subtypes.items() if known for name in (kind, f"{kind}_called")]
        is_lost = cells["found"] & self._whole_model_calls(cells) & (table["prediction"] != INFECTED)
        return table.join(cells[["source", *subtypes, "found", "field", "unit", "picture"]]).assign(
            lost_by_shortcut=is_lost
        )

    def _screened_calls(self, cells: pd.DataFrame, purpose: Purpose) -> tuple[pd.DataFrame, Summary]:
        cells, summary = self._call(cells), self._summary(purpose)
        summary["corrections"] = self.data.corrected
        self._screen_cut_outs(cells, summary, purpose)
        return cells, summary

    def _call_unlabelled(self, cells: pd.DataFrame) -> pd.DataFrame:
        others = self.data.unlabelled[self.data.unlabelled["picture"].isin(cells["picture"])]
        return self._call(self._with_scores(others, self._score(self.model, others))) if len(others) else cells[:0]

    def _score(self, model: FieldClassifier, cells: pd.DataFrame) -> Tensor:
        parts = np.split(cells.index.to_numpy(), range(_CELLS_AT_ONCE, len(cells), _CELLS_AT_ONCE))
        batches = (cast(FieldBatch, self.data.pixels(rows, None)) for rows in parts)
        with evaluating(model):
            return torch.cat([_as_columns(model.predict_step(batch)) for batch in batches])

    def _screen_cut_outs(self, cells: pd.DataFrame, summary: Summary, purpose: Purpose) -> None:
        """Refer those whose slide's stain is unknown, and of new ones, withhold the call on what is no cell."""
        is_alone = self.data.samples["stands_alone"][cells.index].eq(True)
        refer(cells, Reason.UNLIKE, np.where(is_alone, "too few cells of its patient to show the stain", ""))
        if is_alone.any():
            summary["caveats"].append(
                f"{is_alone.sum():,} cut-outs have too few cells of the same patient to show their slide's stain, "
                "so late parasites may be missed in them. Use a cells model for single cut-outs."
            )
        for source in () if purpose.needs_labels else self.data.sources:
            if (images := source.cut_outs) is not None:
                shown = measure_images(images.pixels.array, images.sizes, np.arange(len(images.sizes)))["content"]
                foreign = pd.Series(shown.mask(shown.isin(CELLS), "").to_numpy(), index=source.cells["digest"])
                withhold(
                    cells, Reason.NOT_A_CELL, self.data.samples["digest"][cells.index].map(foreign.to_dict()).fillna("")
                )

    def _details(self, cells: pd.DataFrame, purpose: Purpose) -> FieldsSummary:
        shown = cells[cells["split"] == cells["split"].min()]
        chosen, subtypes = (
            measures.representative(shown),
            [kind for kind, known in self.model.subtypes.items() if known],
        )
        return {
            "sources": self.data.describe()[: len(self.data.sources)],
            "prevalence": self.model.prevalence,
            "stand_ins": sorted(set(chosen["label"][chosen["field"] == ""])),
            "subtypes": {kind: measures.measure_subtype(shown, kind) for kind in subtypes},
            "adaptation": self._compare_with_start(cells) if purpose.learns and self.model.start else {},
            "previews": write_previews(self.files, self.data),
        }

    def _compare_with_start(self, cells: pd.DataFrame) -> dict[str, dict[str, dict[str, float]]]:
        """On the held-out cells of the new data, and on those that the model remembered from before."""
        start, held_out = self.model.start, cells[cells["split"] == "val"]
        assert start is not None
        scores = self._score(start.model, held_out)[:, _SCORES.index("all_views")]
        logits = to_logits(np.where(held_out["found"], scores, _NOT_FOUND))
        held_out = held_out.assign(before=start.model.decision.probabilities(logits)[:, 1])
        groups = {"local": measures.representative(held_out), "earlier": held_out[held_out["source"] == EARLIER]}
        models: dict[str, tuple[str, Decision]] = {
            "before": ("before", start.model.decision),
            "after": ("probability", self.model.decision),
        }
        return {
            group: {
                moment: measures.compare_scores(
                    (part["label"] == INFECTED).to_numpy(), part[column].to_numpy(), decision.threshold
                )
                for moment, (column, decision) in models.items()
            }
            for group, part in groups.items()
            if part["label"].nunique() == 2
        }

    def _save_model(self, alarms: Mapping[str, pd.DataFrame], summary: Summary, metrics: dict[str, Any]) -> None:
        """With all that `diagnose` needs. `alarms` has each source's validation patients, with `alarms` on `cells`."""
        model, validation = self.model, self.data.samples.iloc[self.data.rows("val")]
        # What was measured with other weights no longer holds.
        model.laboratories = [replace(earlier, alarms=[], cells=[], rate=[]) for earlier in model.laboratories]
        for name, laboratory in self.data.laboratories().items():
            if name in alarms and (units := alarms[name])["cells"].sum() >= _FEWEST_CONTROL_CELLS:
                laboratory.alarms, laboratory.cells = units["alarms"].tolist(), units["cells"].tolist()
                laboratory.has_patients = bool(validation["patient"][validation["source"] == name].ne("").all())
            model.laboratories.append(laboratory)
        model.card = {name: summary.get(name) for name in _ON_THE_CARD} | {"metrics": metrics}
        self.files.save_checkpoint(self.files.best, model.to_checkpoint())

    def _reviewed_rows(self) -> np.ndarray:
        """The training cells of real fields whose label may be wrong."""
        cells = self.data.samples.iloc[self.data.rows("train")]
        cells = cells[(cells["field"] != "") & (cells["source"] != DRAWN)]
        return cells.index[(cells["label"] == INFECTED) | cells.index.isin(self.data.hard_rows)].to_numpy()


def _as_columns(outputs: Outputs) -> Tensor:
    scores = torch.stack([outputs["screened"], outputs["first_view"], outputs["logits"][:, 1]], dim=1)
    return torch.cat([scores, outputs["subtypes"]], dim=1)

"""The job of a model for thin smears. It is scored on the objects that the finder finds, and on cut-outs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from giemsa.class_names import SUBTYPES
from giemsa.datamodules.fields.annotated_fields import CLASSES
from giemsa.datamodules.fields.annotations.meanings import INFECTED
from giemsa.datamodules.fields.sources import Origin
from giemsa.errors import format_series
from giemsa.evaluation.decision import to_logits
from giemsa.evaluation.ensemble import AGREEING, SPREAD
from giemsa.evaluation.image_content import CELLS
from giemsa.evaluation.image_domain import measure_images
from giemsa.evaluation.patients import per_patient
from giemsa.evaluation.predictions import PREDICTED, Reason, called, predictions_table, refer, withhold
from giemsa.evaluation.records import Summary
from giemsa.explain.settings import ExplanationSettings
from giemsa.fields.objects import RED_CELL
from giemsa.fields.operating_point import OperatingPoint, faintest_of
from giemsa.fields.screening import Screening
from giemsa.inputs import Purpose
from giemsa.jobs.base import Export, Rows
from giemsa.jobs.cells import label_review
from giemsa.jobs.cells.explanations import explain_images
from giemsa.jobs.cells.job import export_network
from giemsa.jobs.classification.results import written_calls
from giemsa.jobs.classification.summary import summarise
from giemsa.jobs.fields import thin_measures, thin_results
from giemsa.jobs.fields.job import NOT_FOUND, FieldsJob
from giemsa.jobs.fields.methods import describe_fields
from giemsa.jobs.fields.thresholds import LeastSensitivity
from giemsa.jobs.fields.validation import tally_slides
from giemsa.jobs.methods import Procedure, used_samples
from giemsa.jobs.subgroups import extras_beside
from giemsa.lightning_modules.fields.field_classifier import FieldClassifier
from giemsa.report.methods import Methods
from giemsa.report.results import Results
from giemsa.report.wording import format_count

_NAMES = [f"{kind}_called" for kind in SUBTYPES]
_SCORES = ["screened", "is_top", "first_view", "log_odds", *_NAMES]
_EXPORT_NOTE = (
    "Each image must be one red cell in giemsa's standard stain, as `giemsa.fields.stain.FieldCrops` cuts it out. "
    "A plain crop of a photograph gives wrong answers. Unlike giemsa, it does not weigh how large the cell is."
)


class ThinJob(FieldsJob[FieldClassifier]):
    """Its objects are indexed by row of the samples table. Those beyond that table are the cells without a box."""

    @property
    def threshold_rule(self) -> LeastSensitivity:
        return LeastSensitivity(self.model.least_sensitivity, self.model.prevalence)

    @property
    def prevalence(self) -> float:
        return self.model.prevalence

    def match(self, rows: Mapping[str, Rows]) -> pd.DataFrame:
        data, scores = self.data, []
        known = pd.concat([data.samples, data.unboxed])
        of_picture = known.groupby("picture").indices
        for field, objects in self.each_field(rows):
            cells = known.iloc[of_picture[field["picture"]]]
            cells = cells[(cells["split"] == field["split"]) | cells.index.isin(data.unboxed.index)]
            scored = objects.dropna(subset="log_odds").reset_index(drop=True)
            findable = cells[cells["found"] & cells["kind"].isin(scored["kind"])]
            matches = self.model.film.match(findable, scored, scored["log_odds"].to_numpy())
            # An infected one of a kind that the model does not score is missed, and any other does not count.
            counted = cells.index[cells.index.isin(findable.index) | (cells["label"] == INFECTED)]
            matched = scored[_SCORES].reindex(matches).set_axis(findable.index)
            scores.append(matched.reindex(counted).assign(split=field["split"]))
        if cut_outs := rows.get("cut_outs"):
            table = pd.DataFrame(cut_outs.values, index=cut_outs.samples.numpy())
            scores.append(table.rename(columns=dict(zip(SUBTYPES, _NAMES, strict=True))).assign(split=known["split"]))
        table = pd.concat(scores).sort_index().fillna({"is_top": False, **dict.fromkeys(_NAMES, "")})
        cells = known.loc[table.index].assign(**table, found=table["log_odds"].notna())
        return cells.assign(unit=data.units(cells), is_sample=cells.index < len(data.samples))

    def representative(self, objects: pd.DataFrame) -> pd.DataFrame:
        return thin_measures.representative(objects[objects["is_sample"]])

    def complete(self, point: OperatingPoint, validation: pd.DataFrame) -> OperatingPoint:
        hits = validation[(validation["label"] == INFECTED) & _whole_model_calls(validation, point)]
        return replace(point, screening=Screening.fit(hits), white_cell_floor=0.0)

    def call(self, objects: pd.DataFrame, point: OperatingPoint) -> pd.DataFrame:
        log_odds = np.where(objects["found"], point.screening.log_odds(objects), NOT_FOUND)
        table = predictions_table(objects, to_logits(log_odds), CLASSES, point.decision)
        is_lost = _whole_model_calls(objects, point) & (table["prediction"] != INFECTED)
        return objects.assign(**table, lost_by_shortcut=is_lost)

    def with_chances(self, fields: pd.DataFrame, candidates: pd.DataFrame) -> pd.DataFrame:
        healthy = candidates[(candidates["kind"] == RED_CELL) & (candidates["label"] != INFECTED)]
        return fields.assign(chances=fields["picture"].map(healthy["picture"].value_counts()).fillna(0))

    def candidates(self, calls: pd.DataFrame) -> pd.DataFrame:
        return calls[calls["in_field"]]

    def compare(self, calls: pd.DataFrame, fields: pd.DataFrame, is_remembered: bool) -> dict[str, float]:
        cells = calls[calls["origin"] == Origin.REMEMBERED] if is_remembered else self.representative(calls)
        return thin_measures.compare_scores(cells) if cells["label"].nunique() == 2 else {}

    def write(self, calls: pd.DataFrame, fields: pd.DataFrame, summary: Summary, purpose: Purpose) -> dict[str, Any]:
        self._vet_cut_outs(calls, summary, purpose)
        metrics = self._write_measures(calls, summary, purpose)
        if purpose.needs_labels:
            suspects = [calls[calls["is_sample"] & calls["found"]]]
            if purpose.learns:
                suspects.append(
                    label_review.call_training_cells(self.trainer, self.model, self.data, self._doubted_rows())
                )
            label_review.write_review(self.files, self.model, self.data, pd.concat(suspects))
        return metrics

    def call_as_member(self, rows: Mapping[str, Rows], purpose: Purpose) -> tuple[pd.DataFrame, Summary]:
        """Without the screening, whose scores for the cells that it passes over are no calibrated probabilities."""
        calls, summary = self.call(self.match(rows), OperatingPoint(self.model.decision)), summarise(self, purpose)
        self._vet_cut_outs(calls, summary, purpose)
        return calls, summary

    def write_calls(self, predictions: pd.DataFrame, summary: Summary, purpose: Purpose) -> dict[str, Any]:
        if purpose.needs_labels:
            self.write_details(predictions, {})
        return self._write_measures(predictions, summary, purpose)

    def measured_results(self) -> Results:
        return thin_results.read_results(self.files)

    def explain(self, settings: ExplanationSettings) -> None:
        """Cells of whole fields where there are any. An adapted model has only validation cells to show."""
        samples, cells = self.data.samples, written_calls(self.files, self.data.samples)
        cells = cells[cells["found"] & ((cells["split"] != "val") | (cells["split"] == "val").all())]
        cells = thin_measures.representative(cells.assign(in_field=samples["in_field"]))
        explain_images(self, cells, self.data.pixels.array, samples["digest"], settings)

    def export(self, int8: bool) -> Export:
        return export_network(self.model, self.data, int8, _EXPORT_NOTE)

    def describe_methods(self, procedure: Procedure) -> Methods:
        samples = self.data.samples[self.data.samples["origin"] == Origin.GIVEN]
        used = used_samples(samples, self.data, procedure)
        kinds = {"whole field": used["picture"][used["in_field"]].nunique(), "cut-out image": (~used["in_field"]).sum()}
        listed = format_series(format_count(count, kind) for kind, count in kinds.items() if count)
        additions = {
            "source": f"They came from {listed}, in {format_count(used['source'].nunique(), 'data set')}.",
            "finder": "They were cut out in a standard stain. A labelled infected cell that the finder missed "
            "counted as missed.",
        }
        if procedure.purpose.learns:
            additions["optimiser"] = "Some training cells of either class were grafted onto other healthy cells."
            additions["screening"] = (
                "A small screening network spared the classifier plainly healthy cells, also in scoring."
            )
            if self.model.decision.calibrated:
                additions["calibration"] = (
                    f"They were shifted to hold for {100 * self.prevalence:g}% of infected red cells."
                )
        if self.files.metrics.exists() and samples["in_field"].nunique() > 1:
            additions["cut-outs"] = (
                "Cut-outs counted in the metrics only for a class that the whole fields nearly lacked."
            )
        return describe_fields(self, procedure, lambda samples: samples, "cell", additions)

    def _write_measures(self, calls: pd.DataFrame, summary: Summary, purpose: Purpose) -> dict[str, Any]:
        files, cells = self.files, calls[calls["is_sample"]]
        scored = {split: thin_measures.representative(part) for split, part in cells.groupby("split")}
        predictions = cells.filter([*PREDICTED, SPREAD, AGREEING, "source", *self.subtype_columns, "found"])
        predictions["in_metrics"] = cells.index.isin(pd.concat(scored.values()).index)
        extras = extras_beside(predictions, self.data.grouping)
        files.write(files.predictions, predictions.join(extras.columns))
        if len(patients := per_patient(called(predictions), CLASSES)):
            files.write(files.patients, patients)
        files.write(files.summary, summary | extras.names)
        if not purpose.needs_labels:
            return {}
        metrics, faintest = {}, faintest_of(self.model.decision, self.prevalence)
        for split, part in scored.items():
            objects = self.candidates(calls[calls["split"] == split])
            slides = tally_slides(objects, self.with_chances(objects.drop_duplicates("picture"), objects), faintest)
            limit = thin_measures.detection_limit(part, slides, faintest, self.model.film)
            metrics[split] = thin_measures.measure_cells(part) | {"detection_limit": limit}
        files.write(files.metrics, metrics)
        files.write(files.sources, thin_measures.measure_sources(cells))
        extras.measure(files, scored[min(scored)], thin_measures.measure_cells, thin_measures.SOURCE_METRICS)
        thin_results.draw_plots(files, pd.concat(scored.values()), self.data.pixels.array, metrics)
        return metrics

    def _vet_cut_outs(self, cells: pd.DataFrame, summary: Summary, purpose: Purpose) -> None:
        """Refer those whose slide's stain is unknown, and of new ones, withhold the call on what is no cell."""
        summary["corrections"], is_alone = self.data.corrected, cells["stands_alone"].eq(True)
        refer(cells, Reason.UNLIKE, np.where(is_alone, "too few cells of its patient to show the stain", ""))
        if is_alone.any():
            summary["caveats"].append(
                f"{is_alone.sum():,} cut-outs have too few cells of the same patient to show their slide's stain, "
                "so late parasites may be missed in them. Use a cells model for single cut-outs."
            )
        for source in () if purpose.needs_labels else self.data.sources:
            if (images := source.cut_outs) is not None:
                shown = measure_images(images.pixels.array, images.sizes, np.arange(len(images.sizes)))["content"]
                foreign = dict(zip(source.cells["digest"], shown.mask(shown.isin(CELLS), ""), strict=True))
                withhold(cells, Reason.NOT_A_CELL, cells["digest"].map(foreign).fillna(""))

    def _doubted_rows(self) -> np.ndarray:
        """The training cells of real fields whose label may be wrong."""
        cells = self.data.samples.iloc[self.data.rows("train")]
        cells = cells[cells["in_field"] & (cells["origin"] == Origin.GIVEN)]
        return cells.index[(cells["label"] == INFECTED) | cells.index.isin(self.data.hard_rows)].to_numpy()


def _whole_model_calls(cells: pd.DataFrame, point: OperatingPoint) -> np.ndarray:
    return point.probabilities(cells) >= point.decision.threshold

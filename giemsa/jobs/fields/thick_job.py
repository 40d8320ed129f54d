"""The job of a model for thick smears. It is scored on what its finder proposes in whole fields."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
from torch import Tensor

from giemsa.batches import Outputs
from giemsa.datamodules.fields.annotated_fields import CLASSES
from giemsa.datamodules.fields.annotations.meanings import IGNORED, INFECTED, UNINFECTED, WHITE_CELL
from giemsa.datamodules.fields.cell_sources import place_names
from giemsa.datamodules.fields.joined_pixels import JoinedPixels
from giemsa.datamodules.fields.memory import EARLIER
from giemsa.datamodules.fields.thick_sources import ThickCrops, choose_thick_memory
from giemsa.errors import UserError
from giemsa.evaluation.decision import Decision, DecisionSettings, calibration_of, threshold_for, to_logits
from giemsa.evaluation.parasitaemia import PLACES_A_THICK_FIELD
from giemsa.explain.settings import ExplanationSettings, ImageExplanationSettings
from giemsa.fields.objects import BOX, PARASITE, centres
from giemsa.fields.thick import inside_boxes, match_in_boxes
from giemsa.inputs import Purpose
from giemsa.jobs.base import Export, Rows
from giemsa.jobs.cells.explanations import explain_images
from giemsa.jobs.fields import thick_measures
from giemsa.jobs.fields.job import FieldsJob
from giemsa.jobs.fields.measures import flat_estimates, measure_subtype
from giemsa.jobs.fields.preview import write_previews
from giemsa.jobs.fields.results import FieldsFiles, FieldsSummary
from giemsa.jobs.fields.thick_results import SOURCE_METRICS, draw_plots, read_results
from giemsa.jobs.subgroups import extras_beside
from giemsa.lightning_modules.fields.thick_classifier import ThickClassifier
from giemsa.report.results import Results
from giemsa.runs.files import read_own_columns
from giemsa.runtime.console import track

_FEWEST_TO_CALIBRATE, _MOST_TRAINING_FIELDS = 3, 40


class ThickJob(FieldsJob):
    model: ThickClassifier

    def rows(self, samples: Tensor, outputs: Outputs) -> dict[str, Rows]:
        """The samples only say which fields to read."""
        return {"samples": Rows(samples, samples)}

    def evaluate(self, rows: Mapping[str, Rows], purpose: Purpose, settings: DecisionSettings) -> None:
        files, model, data = FieldsFiles(self.files.root), self.model, self.data
        fields = self._fields_of(rows["samples"].samples.numpy())
        objects = self._read_fields(model, fields)
        if purpose.learns:
            self._calibrate_on(objects[(objects["split"] == "val") & (objects["source"] != EARLIER)], objects, settings)
        objects, summary = _called(model, objects), self._summary(purpose)
        predictions = self._predictions(objects)
        extras = extras_beside(predictions, data.grouping, fields.index)
        of_objects = extras.columns.loc[objects["sample"][predictions.index]].set_axis(predictions.index)
        files.write(files.predictions, predictions.join(of_objects))
        files.write(files.summary, summary | extras.names)
        if not purpose.needs_labels:
            return
        new = [table[table["source"] != EARLIER] for table in (objects, fields)]
        metrics = {
            split: thick_measures.measure_objects(*_within(*new, split=split)) for split in sorted(set(new[1]["split"]))
        }
        files.write(files.metrics, metrics)
        files.write(files.patients, thick_measures.count_by_slide(*new))
        files.write(files.sources, _measure_sources(objects, fields))
        extras.measure(
            files,
            new[1][new[1]["split"] == min(metrics)],
            lambda own: thick_measures.measure_objects(objects[objects["sample"].isin(own.index)], own),
            SOURCE_METRICS,
        )
        shown = new[0][(new[0]["split"] == min(metrics)) & (new[0]["kind"] == PARASITE)]
        details: FieldsSummary = {
            "sources": data.describe()[: len(data.sources)],
            "finds_white_cells": model.white_cell_floor is not None,
            "subtypes": {kind: measure_subtype(shown, kind) for kind, known in model.subtypes.items() if known},
            "adaptation": self._compare_on(objects, fields) if purpose.learns and model.start else {},
            "previews": write_previews(self.files, data),
        }
        files.write(files.details, details)
        draw_plots(files, new[0])
        if purpose.learns:
            alarms = {}
            for name in set(new[1]["source"]):
                slides = thick_measures.count_by_slide(*_within(*new, split="val", source=name))
                alarms[name] = pd.DataFrame(
                    {"alarms": slides["false_alarms"], "cells": PLACES_A_THICK_FIELD * slides["fields"]}
                )
            model.memory = choose_thick_memory(data.thick_fields, data.samples, data.seed)
            calibrated_on = thick_measures.measure_objects(*_within(objects, fields, split="val"))
            self._save_model(
                alarms, summary, metrics if metrics["val"]["confusion"][1] != [0, 0] else {"val": calibrated_on}
            )

    def results(self) -> Results:
        files = FieldsFiles(self.files.root)
        return read_results(files) if files.metrics.exists() else super().results()

    def explain(self, settings: ExplanationSettings) -> None:
        """The classifier's calls on the proposed places, which are not among the data's samples."""
        assert isinstance(settings, ImageExplanationSettings)
        calls = read_own_columns(self.files, self.files.predictions)
        calls = calls[calls["found"] & (calls["split"] == calls["split"].min())].reset_index(drop=True)
        if calls.empty:
            return
        data, samples = copy.copy(self.data), self.data.samples.drop_duplicates("picture")
        field_of = pd.Index(samples["id"].str.rpartition("#")[0]).get_indexer(calls["id"].str.rpartition("#")[0])
        data.samples = calls.assign(**{name: samples[name].to_numpy()[field_of] for name in ("picture", "digest")})
        places = [data.thick_fields[picture].field.to_working(own) for picture, own in data.samples.groupby("picture")]
        crops = ThickCrops(data.thick_fields, pd.concat(places).sort_index(), self.model.image_size)
        data.pixels = JoinedPixels([crops], np.arange(len(calls)))
        explain_images(self.trainer, self.model, data, self.files, calls, settings)

    def export(self, int8: bool) -> Export:
        raise UserError("A model of thick smears is a finder and a classifier together. Use it with giemsa diagnose.")

    def _fields_of(self, rows: np.ndarray) -> pd.DataFrame:
        samples, thick_fields = self.data.samples.iloc[rows].drop_duplicates("picture"), self.data.thick_fields
        teaches = np.array([thick_fields[picture].teaches for picture in samples["picture"]], dtype=bool)
        return samples[["patient", "split", "source", "picture"]].assign(
            id=samples["id"].str.rpartition("#")[0],
            unit=self.data.units(samples),
            boxes_parasites=teaches[:, 0],
            boxes_white_cells=teaches[:, 1],
        )

    def _read_fields(self, model: ThickClassifier, fields: pd.DataFrame) -> pd.DataFrame:
        """The proposed objects with their boxes' labels, and the boxed ones that none matches; of the boxed kinds."""
        tables = []
        for row in track(fields.itertuples(), "Reading the fields", len(fields)):
            field = self.data.thick_fields[row.picture]
            proposed, boxes = model.read_field(np.array(field.pixels)), field.boxes
            is_doubtful = inside_boxes(boxes[boxes["kind"] == IGNORED], centres(proposed)).any(axis=0)
            kinds = ((PARASITE, INFECTED, "log_odds"), (WHITE_CELL, WHITE_CELL, "score"))
            for (kind, name, score), is_boxed in zip(kinds, field.teaches, strict=True):
                own, truth = proposed[(proposed["kind"] == kind) & ~is_doubtful], boxes[boxes["kind"] == name]
                matches = match_in_boxes(truth, own, own[score].to_numpy())
                labels = {
                    subtype: np.append(truth[subtype].to_numpy(dtype=object), "")[matches] for subtype in model.subtypes
                }
                missed = truth[~np.isin(np.arange(len(truth)), matches)].assign(kind=kind, found=False, boxed=True)
                both = pd.concat([own.assign(found=True, boxed=matches >= 0, **labels), missed])
                described = {name: getattr(row, name) for name in ("id", "patient", "split", "source", "unit")}
                tables.append(
                    field.field.to_photograph(both[: len(both) * is_boxed]).assign(**described, sample=row.Index)
                )
        return pd.concat(tables, ignore_index=True).astype({"found": bool, "boxed": bool})

    def _calibrate_on(self, new: pd.DataFrame, everything: pd.DataFrame, settings: DecisionSettings) -> None:
        """On the validation fields of the new data, and on remembered ones too for a kind that those hardly box."""
        model, chosen = self.model, {}
        for kind in (PARASITE, WHITE_CELL):
            chosen[kind] = new[new["kind"] == kind]
            if (chosen[kind]["boxed"] & chosen[kind]["found"]).sum() < _FEWEST_TO_CALIBRATE:
                chosen[kind] = everything[(everything["split"] == "val") & (everything["kind"] == kind)]
        parasites, white_cells = chosen[PARASITE], chosen[WHITE_CELL]
        proposed = parasites[parasites["found"]]
        if not proposed["boxed"].any():
            raise UserError("The finder proposed no boxed validation parasite. Train for longer, or check the boxes.")
        logits, labels = to_logits(proposed["log_odds"]), proposed["boxed"].to_numpy(dtype=int)
        scale, shift = calibration_of(logits, labels) if settings.calibrate else (1.0, 0.0)
        decision = Decision(scale, shift, refer_below=settings.refer_below, calibrated=settings.calibrate)
        probability = decision.probabilities(logits)[:, 1]
        if settings.target_sensitivity is not None:
            goal = min(settings.target_sensitivity * parasites["boxed"].sum() / labels.sum(), 1)
            threshold = threshold_for(probability, labels == 1, goal)
        elif settings.threshold in (0.5, "balanced"):
            threshold = thick_measures.break_even(probability, int(parasites["boxed"].sum()))
        else:
            threshold = float(settings.threshold)
        model.decision, model.white_cell_floor = replace(decision, threshold=threshold), None
        trained_on = self._fields_of(self.data.rows("train")).query("boxes_white_cells").head(_MOST_TRAINING_FIELDS)
        if is_unvalidated := white_cells["boxed"].sum() < _FEWEST_TO_CALIBRATE and len(trained_on) > 0:
            white_cells = self._read_fields(model, trained_on).query(f"kind == '{WHITE_CELL}'")
        if (white_cells["boxed"] & white_cells["found"]).sum() < _FEWEST_TO_CALIBRATE:
            return
        scores = white_cells["score"][white_cells["found"]].to_numpy()
        model.white_cell_floor = thick_measures.break_even(scores, int(white_cells["boxed"].sum()))
        if is_unvalidated:
            self.data.caveats.append(
                "White cells are boxed in training fields only, so their threshold was set on those, and their count "
                "is unvalidated. To validate it, box them in more patients' fields, or split their source."
            )

    def _predictions(self, objects: pd.DataFrame) -> pd.DataFrame:
        table = objects[objects["kind"] == PARASITE]
        certainty = table["probability"].where(table["called"], 1 - table["probability"])
        table = table.assign(
            id=table["id"] + place_names(table),
            label=np.where(table["boxed"], INFECTED, UNINFECTED),
            prediction=np.array(CLASSES)[table["called"].astype(int)],
            refer=certainty < self.model.decision.refer_below,
            reason="",
        )
        subtypes = [name for kind, known in self.model.subtypes.items() if known for name in (kind, f"{kind}_called")]
        first = ["id", "patient", "split", "label", "probability", "prediction", "refer", "reason", "source"]
        return table[[*first, *BOX, *subtypes, "found"]].round(dict.fromkeys(BOX, 1))

    def _compare_on(self, objects: pd.DataFrame, fields: pd.DataFrame) -> dict[str, dict[str, dict[str, float]]]:
        assert self.model.start is not None
        start = cast(ThickClassifier, self.model.start.model)
        objects, fields = _within(objects, fields, split="val")
        moments = {"before": _called(start, self._read_fields(start, fields)), "after": objects}
        return {
            group: {
                moment: thick_measures.compare_scores(
                    *(table[(table["source"] == EARLIER) == is_earlier] for table in (own, fields))
                )
                for moment, own in moments.items()
            }
            for group, is_earlier in (("local", False), ("earlier", True))
            if ((fields["source"] == EARLIER) == is_earlier).any()
        }


def _called(model: ThickClassifier, objects: pd.DataFrame) -> pd.DataFrame:
    """A model that finds no white cells is not scored on them."""
    if model.white_cell_floor is None:
        objects = objects[objects["kind"] == PARASITE]
    probability, called = model.call_objects(objects)
    return objects.assign(probability=np.where(objects["found"], probability, 0), called=called & objects["found"])


def _within(objects: pd.DataFrame, fields: pd.DataFrame, **values: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    first, second = (table[(table[list(values)] == pd.Series(values)).all(axis=1)] for table in (objects, fields))
    return first, second


def _measure_sources(objects: pd.DataFrame, fields: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for split, source in sorted(set(zip(fields["split"], fields["source"], strict=True))):
        measured = thick_measures.measure_objects(*_within(objects, fields, split=split, source=source))
        counts = {"patients": measured["patients"], "fields": measured["n"], "parasites": sum(measured["confusion"][1])}
        rows.append({"split": split, "source": source, **counts, **flat_estimates(measured, SOURCE_METRICS)})
    return pd.DataFrame(rows)

"""The job of a model for thick smears. It is scored on what its finder proposes in whole fields."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from giemsa.class_names import SUBTYPES
from giemsa.datamodules.fields.annotated_fields import CLASSES
from giemsa.datamodules.fields.annotations.meanings import IGNORED, INFECTED, UNINFECTED
from giemsa.datamodules.fields.sources import Origin, picture_ids, place_names
from giemsa.datamodules.fields.thick_examples import thick_fields_of
from giemsa.datamodules.fields.thick_fields import ThickCrops
from giemsa.errors import UserError
from giemsa.evaluation.decision import to_logits
from giemsa.evaluation.detections import FIELD_COUNTS
from giemsa.evaluation.predictions import PREDICTED, predictions_table
from giemsa.evaluation.records import Summary
from giemsa.explain.settings import ExplanationSettings
from giemsa.export.card import thick_card
from giemsa.fields.objects import BOX, PARASITE, WHITE_CELL, centres, inside_boxes
from giemsa.fields.operating_point import OperatingPoint
from giemsa.fields.thick import CHANCES_A_FIELD
from giemsa.inputs import Purpose
from giemsa.jobs.base import Export, Rows
from giemsa.jobs.cells.explanations import explain_images
from giemsa.jobs.fields import thick_measures, thick_results
from giemsa.jobs.fields.job import NOT_FOUND, FieldsJob, of_split
from giemsa.jobs.fields.methods import describe_fields
from giemsa.jobs.fields.thresholds import UnbiasedCount, break_even
from giemsa.jobs.methods import Procedure
from giemsa.jobs.subgroups import extras_beside
from giemsa.lightning_modules.fields.thick_classifier import ThickClassifier
from giemsa.report.methods import Methods
from giemsa.report.results import Results
from giemsa.runs.files import read_own_columns
from giemsa.runtime.cache import key_of
from giemsa.runtime.console import say

_FEWEST_TO_CALIBRATE, _MOST_TRAINING_FIELDS = 3, 40
# Real white cells score lower than the drawn ones that a model learned, so those would set too high a threshold.
_FLOOR_AFTER_DRAWN_FIELDS = 0.35
# A few boxes can set one that counts half the white cells, so that floor weighs as much as so many boxes.
_BOXES_FOR_THE_FLOOR = 20
_UNVALIDATED = (
    "White cells are boxed in {}, and their count is unvalidated. To validate it, box them in the fields of several "
    "named patients."
)
# For each kind of object: what annotations call it, and the score that ranks it.
_KINDS = {PARASITE: (INFECTED, "log_odds"), WHITE_CELL: (WHITE_CELL, "score")}


class ThickJob(FieldsJob[ThickClassifier]):
    """Its objects are of the kinds that are boxed in their field. Each says whether it is `boxed`, and is `called`."""

    @property
    def threshold_rule(self) -> UnbiasedCount:
        return UnbiasedCount()

    def scored_fields(self, rows: Mapping[str, Rows]) -> pd.DataFrame:
        fields, known = super().scored_fields(rows), thick_fields_of(self.data.sources)
        return fields.assign(boxes_parasites=[known[picture].annotated.parasites for picture in fields["picture"]])

    def match(self, rows: Mapping[str, Rows]) -> pd.DataFrame:
        tables, known = [], thick_fields_of(self.data.sources)
        for field, proposed in self.each_field(rows):
            annotations = known[field["picture"]]
            boxes = annotations.levelled.to_photograph(annotations.boxes)
            proposed = proposed[~inside_boxes(boxes[boxes["kind"] == IGNORED], centres(proposed)).any(axis=0)]
            for (kind, (name, score)), is_annotated in zip(_KINDS.items(), annotations.annotated, strict=True):
                own, truth = proposed[proposed["kind"] == kind], boxes[boxes["kind"] == name]
                matches = self.model.film.match(truth, own, own[score].to_numpy())
                labels = truth[matches >= 0][list(SUBTYPES)].set_axis(own.index[matches[matches >= 0]])
                own = own.join(labels).assign(found=True, boxed=own.index.isin(labels.index))
                both = pd.concat([own, truth[matches < 0].assign(kind=kind, found=False, boxed=True)])
                tables.append((both if is_annotated else both[:0]).assign(**field, sample=field.name))
        objects = pd.concat(tables, ignore_index=True).astype(dict.fromkeys(("found", "boxed", "in_field"), bool))
        objects = objects.fillna({name: "" for kind in SUBTYPES for name in (kind, f"{kind}_called")})
        label = np.where(objects["boxed"] & (objects["kind"] == PARASITE), INFECTED, UNINFECTED)
        return objects.assign(id=objects["picture_id"] + place_names(objects), label=label)

    def representative(self, objects: pd.DataFrame, kind: str = PARASITE) -> pd.DataFrame:
        """Those of the new data, and the remembered ones too where that hardly boxes any."""
        objects = objects[objects["kind"] == kind]
        return _new(objects) if _is_enough(_new(objects)) else objects

    def complete(self, point: OperatingPoint, validation: pd.DataFrame) -> OperatingPoint:
        white_cells, data = self.representative(validation, WHITE_CELL), self.data
        known, trained = thick_fields_of(data.sources), data.samples.iloc[data.rows("train")].drop_duplicates("picture")
        trained = trained[[known[picture].annotated.white_cells for picture in trained["picture"]]]
        rows = trained.index[trained["origin"] != Origin.DRAWN]
        if (is_unvalidated := white_cells["boxed"].sum() < _FEWEST_TO_CALIBRATE) and len(rows):
            objects = self.match(self.score_alone(self.model, rows[:_MOST_TRAINING_FIELDS].to_numpy()))
            white_cells = objects[objects["kind"] == WHITE_CELL]
        knows_drawn_ones = len(rows) < len(trained)
        if not _is_enough(white_cells):
            if not knows_drawn_ones:
                return point
            data.caveats.append(_UNVALIDATED.format("drawn fields only, so they count from a fixed score"))
            return replace(point, white_cell_floor=_FLOOR_AFTER_DRAWN_FIELDS)
        if is_unvalidated:
            data.caveats.append(_UNVALIDATED.format("training fields only, so their threshold was set on those"))
        scores, boxed = white_cells["score"][white_cells["found"]].to_numpy(), int(white_cells["boxed"].sum())
        floors = break_even(scores, boxed), _FLOOR_AFTER_DRAWN_FIELDS
        floor = np.average(floors, weights=(boxed, _BOXES_FOR_THE_FLOOR * knows_drawn_ones))
        return replace(point, white_cell_floor=float(floor))

    def call(self, objects: pd.DataFrame, point: OperatingPoint) -> pd.DataFrame:
        """A model that finds no white cells is not scored on them."""
        objects = objects[objects["kind"] == PARASITE] if point.white_cell_floor is None else objects
        table = predictions_table(objects, to_logits(objects["log_odds"].fillna(NOT_FOUND)), CLASSES, point.decision)
        is_called = np.where(objects["kind"] == PARASITE, table["prediction"] == INFECTED, point.counts(objects))
        return objects.assign(**table, called=is_called & objects["found"])

    def with_chances(self, fields: pd.DataFrame, candidates: pd.DataFrame) -> pd.DataFrame:
        return fields.assign(chances=CHANCES_A_FIELD * fields["boxes_parasites"])

    def candidates(self, calls: pd.DataFrame) -> pd.DataFrame:
        return calls[calls["kind"] == PARASITE]

    def compare(self, calls: pd.DataFrame, fields: pd.DataFrame, is_remembered: bool) -> dict[str, float]:
        calls, fields = (table[(table["origin"] == Origin.REMEMBERED) == is_remembered] for table in (calls, fields))
        return thick_measures.compare_scores(calls, fields) if len(fields) else {}

    def summarise(self, purpose: Purpose) -> Summary:
        """Its places differ from model to model, so `compare` knows the data by its photographs and their boxes."""
        given = [source for source in self.data.sources if source.listing is not None]
        described = [
            [*picture, len(field.boxes)]
            for source in given
            for picture, field in zip(
                source.pictures[["id", "patient", "digest"]].to_numpy(), source.fields, strict=True
            )
        ]
        return super().summarise(purpose) | {"data_fingerprint": key_of(described)}

    def write(self, calls: pd.DataFrame, fields: pd.DataFrame, summary: Summary, purpose: Purpose) -> dict[str, Any]:
        files, parasites = self.files, calls[calls["kind"] == PARASITE]
        columns = [*PREDICTED, "source", *BOX, *self.subtype_columns, "found"]
        predictions = parasites[columns].round(dict.fromkeys(BOX, 1))
        extras = extras_beside(predictions, self.data.grouping, fields.index)
        files.write(
            files.predictions, predictions.join(extras.columns.loc[parasites["sample"]].set_axis(parasites.index))
        )
        files.write(files.summary, summary | extras.names)
        if not purpose.needs_labels:
            return {}
        scored = thick_measures.count_by_field(calls, fields).rename(columns={"picture_id": "id"})
        files.write(files.scored_fields, scored[["id", "patient", "split", *FIELD_COUNTS]].join(extras.columns))
        files.write(files.sources, thick_measures.measure_sources(calls, fields))
        calls, fields = _new(calls), _new(fields)
        metrics = {
            split: thick_measures.measure_objects(*of_split(split, calls, fields))
            for split in sorted(set(fields["split"]))
        }
        files.write(files.metrics, metrics)
        files.write(files.patients, thick_measures.count_by_slide(calls, fields))
        extras.measure(
            files,
            fields[fields["split"] == min(metrics)],
            lambda own: thick_measures.measure_objects(calls[calls["sample"].isin(own.index)], own),
            thick_measures.SOURCE_METRICS,
        )
        thick_results.draw_plots(files, calls)
        return metrics

    def measured_results(self) -> Results:
        return thick_results.read_results(self.files)

    def explain(self, settings: ExplanationSettings) -> None:
        """The classifier's calls on the proposed places, which are not among the data's samples."""
        calls, known = read_own_columns(self.files, self.files.predictions), thick_fields_of(self.data.sources)
        calls = calls[calls["found"] & (calls["split"] == calls["split"].min())].reset_index(drop=True)
        if calls.empty:
            return
        fields = self.data.samples.drop_duplicates("picture").set_index("picture_id")[["picture", "digest"]]
        calls = calls.join(fields.loc[picture_ids(calls["id"])].set_axis(calls.index))
        places = pd.concat(known[picture].levelled.to_working(own) for picture, own in calls.groupby("picture"))
        explain_images(
            self, calls, ThickCrops(known, places.sort_index(), self.model.image_size), calls["digest"], settings
        )

    def export(self, int8: bool) -> Export:
        from giemsa.export.thick import checked_export

        if int8:
            raise UserError("A model of thick smears exports in fp32 only. Leave out --int8.")
        say("Exporting")
        model, (onnx, checks) = self.model, checked_export(self.model)
        floor = model.operating_point.white_cell_floor
        return Export(onnx, thick_card(model.title, model.decision, floor, model.card, checks), checks)

    def describe_methods(self, procedure: Procedure) -> Methods:
        additions = {"finder": "A parasite counted as found if a called centre lay in its box."}
        # Its samples are places to learn from, and it is scored on whole fields.
        return describe_fields(
            self,
            procedure,
            lambda places: places.drop_duplicates("picture").assign(label=""),
            "thick-smear field",
            additions,
        )


def _new(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["origin"] != Origin.REMEMBERED]


def _is_enough(objects: pd.DataFrame) -> bool:
    return (objects["boxed"] & objects["found"]).sum() >= _FEWEST_TO_CALIBRATE

"""Scores the finder on drawn fields that it did not train on, and writes its weights in the form that ships."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from giemsa.batches import Outputs
from giemsa.datamodules.fields.drawn_fields import DrawnFields
from giemsa.evaluation.decision import DecisionSettings
from giemsa.evaluation.intervals import Estimate, resampled
from giemsa.fields.detection import read_maps, without_repeats
from giemsa.fields.drawing import DrawnField
from giemsa.fields.network import Maps, finder_bytes
from giemsa.fields.objects import BOX, RED_CELL, WHITE_CELL, match_objects
from giemsa.fields.overlay import draw_overlay
from giemsa.fields.targets import object_array
from giemsa.fields.view import View
from giemsa.files import read_csv, read_json
from giemsa.inputs import Purpose
from giemsa.jobs.base import Job, Rows
from giemsa.lightning_modules.fields.cell_finder import CellFinder
from giemsa.report.results import Figure, Results, Verdict

_SHOWN_COLUMNS, _SHOWN_ROWS, _SHOWN_SIDE = 4, 3, 256
_CAPTION = (
    "Drawn fields that the finder did not train on. Green dots are red cells, blue rings are white cells, and orange "
    "boxes are cells that it missed. A few fields are magnified far too much or too little, and should get no marks."
)


class FinderJob(Job[CellFinder, DrawnFields]):
    @property
    def _overlay_path(self) -> Path:
        return self.files.plots / "overlay.png"

    def rows(self, samples: Tensor, outputs: Outputs) -> Mapping[str, Rows]:
        network = self.model.network
        tables = [without_repeats(peaks) for peaks in read_maps(Maps(**outputs), network.kinds, network.working_width)]
        values = np.concatenate([np.column_stack([object_array(t, network.kinds), t["score"]]) for t in tables])
        counts = torch.tensor([len(table) for table in tables])
        # A field in which nothing was found has no object, and must still be scored.
        return {
            "objects": Rows(samples.repeat_interleave(counts), torch.from_numpy(values).float()),
            "fields": Rows(samples, counts),
        }

    def evaluate(self, rows: Mapping[str, Rows], purpose: Purpose, settings: DecisionSettings) -> None:
        owners, values = (column.numpy() for column in rows["objects"])
        found = pd.DataFrame(values[:, :4], columns=BOX)
        found = found.assign(kind=np.array(self.model.network.kinds)[values[:, 4].astype(int)], score=values[:, 5])
        samples = self.data.samples
        tallies: dict[str, list[dict[str, np.ndarray]]] = {}
        pictures: list[Image.Image] = []
        for row in rows["fields"].samples.tolist():
            field, objects, split = self.data.field(row), found[owners == row], samples["split"].iloc[row]
            outcomes, missed = compare_with_truth(field, objects)
            tallies.setdefault(split, []).append(outcomes)
            if split == "test" and len(pictures) < _SHOWN_COLUMNS * _SHOWN_ROWS:
                pictures.append(draw_overlay(field.photograph, objects, _SHOWN_SIDE, missed))
        names = samples.iloc[owners][["id", "split"]].reset_index(drop=True)
        self.files.write(self.files.predictions, names.join(found))
        self.files.write(self.files.metrics, {split: _shares(outcomes) for split, outcomes in tallies.items()})
        self.files.write(self._overlay_path, _sheet(pictures))
        if purpose.learns:
            self.files.write(self.files.root / "finder.pt", finder_bytes(self.model.network))

    def results(self) -> Results:
        metrics = read_json(self.files.metrics)
        kind = self.model.network.kinds[0]
        cell, prefix = kind.replace("_", " "), "" if kind == RED_CELL else f"{kind}_"
        recall, precision = (metrics["test"][prefix + name]["value"] for name in ("recall", "precision"))
        headline = f"The finder found no {cell} in the drawn test fields."
        if recall and precision:
            headline = (
                f"The finder found {recall:.1%} of the {cell}s in drawn fields that it did not train on, "
                f"and {precision:.1%} of those that it found were real."
            )
        return Results(
            Verdict(headline, list(self.data.caveats), doubtful=min(recall or 0, precision or 0) < 0.9),
            read_csv(self.files.predictions),
            metrics=metrics,
            subtitle="Cells that the edge cuts are left out. The intervals come from resampling fields.",
            figures=[Figure("overlay", self._overlay_path, _CAPTION, private=False, wide=True)],
        )


def compare_with_truth(field: DrawnField, found: pd.DataFrame) -> tuple[dict[str, np.ndarray], pd.DataFrame]:
    """For each measure, whether each whole cell meets it; and the whole cells that were missed."""
    truth, view = field.truth, View.around(field.lit)
    was_found, is_real = np.zeros(len(truth), bool), np.zeros(len(found), bool)
    for kind in (RED_CELL, WHITE_CELL):
        true_rows, found_rows = (np.flatnonzero(table["kind"] == kind) for table in (truth, found))
        matches = match_objects(truth.iloc[true_rows], found.iloc[found_rows])
        was_found[true_rows], is_real[found_rows[matches[matches >= 0]]] = matches >= 0, True
    whole, found_whole = ~view.cuts(truth), ~view.cuts(found)
    outcomes = {
        "recall": was_found[whole & (truth["kind"] == RED_CELL)],
        "precision": is_real[found_whole & (found["kind"] == RED_CELL)],
        "infected_recall": was_found[whole & truth["infected"]],
        "white_cell_recall": was_found[whole & (truth["kind"] == WHITE_CELL)],
        "white_cell_precision": is_real[found_whole & (found["kind"] == WHITE_CELL)],
    }
    return outcomes, truth[whole & ~was_found]


def _shares(fields: list[dict[str, np.ndarray]]) -> dict[str, Estimate]:
    counts = {name: np.array([(field[name].sum(), len(field[name])) for field in fields]).T for name in fields[0]}

    def shares(weights: np.ndarray) -> dict[str, np.ndarray]:
        return {name: weights @ met / (weights @ cells) for name, (met, cells) in counts.items()}

    return resampled(shares, np.arange(len(fields)))


def _sheet(pictures: list[Image.Image]) -> bytes:
    step = _SHOWN_SIDE + 4
    sheet = Image.new("RGB", (_SHOWN_COLUMNS * step, -(-len(pictures) // _SHOWN_COLUMNS) * step), "white")
    for number, picture in enumerate(pictures):
        sheet.paste(picture, (number % _SHOWN_COLUMNS * step + 2, number // _SHOWN_COLUMNS * step + 2))
    stream = io.BytesIO()
    sheet.save(stream, "PNG")
    return stream.getvalue()

"""A model of thick smears as one ONNX file: its finder's maps of a levelled field, and its calls at given places."""

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn
from torch.nn import functional

from giemsa.errors import UserError
from giemsa.export import graph
from giemsa.export.card import metadata
from giemsa.export.checks import TOLERANCE_AT_SIZE
from giemsa.export.steps import quiet
from giemsa.fields.drawing.thick_fields import draw_thick_field
from giemsa.fields.levelling import BACKGROUND, WORKING_WIDTH, LevelledField, level_field
from giemsa.fields.network import SIDE_MULTIPLE, STRIDE
from giemsa.fields.objects import centres
from giemsa.fields.scorer import SUREST_FINDING
from giemsa.fields.stain import fade
from giemsa.fields.thick import ThickFinder
from giemsa.fields.view import View
from giemsa.lightning_modules.fields.thick_classifier import ThickClassifier

_INPUTS, _OUTPUTS = ["field", "places"], ["centres", "probabilities"]
_CHECKED_SIZES = ((480, 400), (333, 517))


class _Deployed(nn.Module):
    """What `FieldScorer` computes, less the search for peaks."""

    def __init__(self, model: ThickClassifier) -> None:
        super().__init__()
        self.model, self._scorer = model, model.field_scorer()

    def forward(self, field: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
        heat = ThickFinder(self.model.finder, self.model.test_time_flips).maps(field[None])[0][0].sigmoid()
        # A peak's place is refined by up to one step of the map.
        columns, rows = (places / STRIDE).long().clamp(min=0).unbind(dim=1)
        scores = functional.max_pool2d(heat[None, :1], 3, stride=1, padding=1)[0, 0, rows, columns]
        log_odds = self._classified(self._crops(field, places))
        log_odds = log_odds + self._scorer.finder_weight * scores.clamp(1e-6, SUREST_FINDING).logit()
        return heat, (self.model.decision.scale * log_odds + self.model.decision.shift).sigmoid()

    def _crops(self, field: Tensor, places: Tensor) -> Tensor:
        size, background = self.model.image_size, torch.tensor(BACKGROUND).float()
        padded = functional.pad(field.float() - background, (0, 0, *[size] * 4)) + background
        columns, rows = ((places - size / 2).round().long()[..., None] + torch.arange(size, 2 * size)).unbind(dim=1)
        crops = padded[rows[:, :, None], columns[:, None]].permute(0, 3, 1, 2)
        return (255 * fade(crops / 255) + 0.5).floor() / 255

    def _classified(self, crops: Tensor) -> Tensor:
        first, mean = (logits[:, 1] - logits[:, 0] for logits in (self.model.network(crops), self.model(crops)))
        return torch.where(first >= self._scorer.classifier.screening.flips_floor, mean, first)


def checked_export(model: ThickClassifier) -> tuple[bytes, list[str]]:
    """The file's content, and a sentence on its check."""
    example = torch.zeros(5 * SIDE_MULTIPLE + 3, 7 * SIDE_MULTIPLE + 5, 3, dtype=torch.uint8), torch.full((3, 2), 20.0)
    free = torch.export.Dim.DYNAMIC
    with quiet():
        exported = graph.exported(_Deployed(model), example, _INPUTS, _OUTPUTS, ({0: free, 1: free}, {0: free}))
    session = onnxruntime.InferenceSession(exported.SerializeToString(), providers=["CPUExecutionProvider"])
    gaps = np.concatenate([_gaps(model, session, _drawn(model, size)) for size in _CHECKED_SIZES])
    if not (gap := gaps.max(initial=0)) <= TOLERANCE_AT_SIZE or not len(gaps):
        found = (
            f"differs from the checkpoint by {gap:.3g}" if len(gaps) else "cannot be checked, since it finds nothing"
        )
        raise UserError(f"Nothing was written: on drawn fields, the export {found}.")
    floor = model.operating_point.white_cell_floor
    described = metadata(model.classes, model.decision, white_cell_floor=floor, cell_width=model.film.cell_width)
    onnx.helper.set_model_props(exported, described)
    check = f"Its probabilities are within {gap:.1e} of the checkpoint's, at {len(gaps):,} places in drawn fields."
    return exported.SerializeToString(), [check]


def _drawn(model: ThickClassifier, size: tuple[int, int]) -> LevelledField:
    drawn = draw_thick_field(size, size, model.film.cell_width or WORKING_WIDTH, parasites=6)
    field = level_field(drawn.photograph, View.around(drawn.lit), 1.0, np.nan)
    return LevelledField(field.pixels, field.origin, field.zoom, field.look)


def _gaps(model: ThickClassifier, session: onnxruntime.InferenceSession, field: LevelledField) -> np.ndarray:
    proposed = model.field_scorer().score([field])[0].objects.dropna(subset="log_odds")
    if proposed.empty:
        return np.empty(0)
    given = dict(zip(_INPUTS, (field.pixels, centres(proposed).astype(np.float32)), strict=True))
    return np.abs(session.run(_OUTPUTS[1:], given)[0] - model.operating_point.probabilities(proposed))

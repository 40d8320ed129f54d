"""How each kind of classifier reads one field."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from PIL import Image

from giemsa.batches import to_images
from giemsa.class_names import means_infected
from giemsa.errors import UserError, format_list
from giemsa.evaluation.appearance import measure_traits, unusual_traits
from giemsa.evaluation.decision import to_logits
from giemsa.evaluation.laboratories import LOOK, Laboratory, is_unlike
from giemsa.evaluation.shortcut import passed_over
from giemsa.fields.crops import crop_cells
from giemsa.fields.finding import find_cells
from giemsa.fields.objects import PARASITE, RED_CELL, centres
from giemsa.fields.stain import FieldCrops
from giemsa.fields.thick import level_field, thick_crops
from giemsa.lightning_modules.fields.field_classifier import FieldClassifier
from giemsa.lightning_modules.fields.thick_classifier import ThickClassifier
from giemsa.lightning_modules.images.classifier import ImageClassifier
from giemsa.runtime import hardware
from giemsa.runtime.modes import forward_only

FEWEST_SUSPECTS, MOST_SUSPECTS = 3, 48
# A cell that is less suspect than this in one orientation is not scored in the others.
_PLAINLY_HEALTHY = 0.05
_CELLS_AT_ONCE, _CELLS_FOR_THE_LOOK = 64, 24


@dataclass(frozen=True)
class Calls:
    """Each cell's probability of infection and its class; and the most suspect cells, with what the model saw."""

    probability: np.ndarray
    prediction: np.ndarray
    suspects: np.ndarray
    crops: np.ndarray
    # As `giemsa.evaluation.laboratories.LOOK` names it, with NaN for what is not measured.
    look: np.ndarray
    # The share of the cells that look unlike those that the classifier was trained on.
    unlike: float


class Caller(ABC):
    """`found` of the `infected` validation cells were called infected, whatever their stage."""

    is_thick, finds_white_cells = False, True

    def __init__(self, classifier: ImageClassifier) -> None:
        classes = classifier.classes
        healthy = classes[:1] if len(classes) == 2 else [name for name in classes if means_infected(name) is False]
        if not healthy:
            raise UserError(
                f"diagnose needs a model with a class of uninfected cells, and this one has {format_list(classes)}."
            )
        self.classifier, self.decision, self.healthy_class = classifier, classifier.decision, healthy[0]
        confusion, ill = np.array(classifier.card["metrics"]["val"]["confusion"]), np.array(classes) != healthy[0]
        self.found, self.infected = int(confusion[ill][:, ill].sum()), int(confusion[ill].sum())
        # What its `prediction` names for an infected object, beyond that it is infected.
        self.subtype = "stage" if len(classes) > 2 else None
        self.laboratories: list[Laboratory] = []

    @abstractmethod
    def read(self, picture: Image.Image, pixels: np.ndarray) -> tuple[pd.DataFrame, Calls] | str:
        """The field's objects and the calls on all but its white cells; or why it is set aside."""

    def _images(self, crops: np.ndarray) -> torch.Tensor:
        return to_images(torch.from_numpy(crops).to(self.classifier.device))

    def _suspects(self, probability: np.ndarray, prediction: np.ndarray) -> np.ndarray:
        if not np.isfinite(probability).all():
            raise UserError("The model's outputs are not finite: its training diverged. Train with a lower rate.")
        count = np.clip((prediction != self.healthy_class).sum(), FEWEST_SUSPECTS, MOST_SUSPECTS)
        return np.argsort(-probability, kind="stable")[:count]


class ThinCaller(Caller):
    """Has the shipped finder find the cells, and calls the red ones."""

    @abstractmethod
    def call(self, picture: Image.Image, pixels: np.ndarray, cells: pd.DataFrame) -> Calls: ...

    def read(self, picture: Image.Image, pixels: np.ndarray) -> tuple[pd.DataFrame, Calls] | str:
        finding = find_cells(pixels)
        if not (is_red := finding.objects["kind"].to_numpy() == RED_CELL).any():
            return finding.problem or "it shows no red cell"
        with forward_only(self.classifier.device), hardware.autocast(self.classifier.device, None):
            return finding.objects, self.call(picture, pixels, finding.objects[is_red])


class CellCaller(ThinCaller):
    """For a model of single cells, which gets each one as it was photographed."""

    def __init__(self, classifier: ImageClassifier) -> None:
        if not classifier.domain.takes_cells:
            raise UserError("This model gives a whole field one label, and diagnose needs a model that calls cells.")
        super().__init__(classifier)
        # Far more of a field's cells are healthy than of a curated set's, so an uncertain call is mostly false.
        # A threshold that was set on purpose stays, and format 1 does not say what a higher one would find.
        if not self.subtype and self.decision.threshold == 0.5 and "confident_positives" in classifier.card:
            self.decision = replace(self.decision, threshold=max(0.5, self.decision.refer_below))
            self.found = classifier.card["confident_positives"]

    def call(self, picture: Image.Image, pixels: np.ndarray, cells: pd.DataFrame) -> Calls:
        classes, parts, colours = self.classifier.classes, [], []
        for start in range(0, len(cells), _CELLS_AT_ONCE):
            crops = self._crop(picture, cells[start : start + _CELLS_AT_ONCE])
            parts.append(self._probabilities(self._images(crops)))
            quarter = len(crops[0]) // 4
            colours.append(crops[:, quarter:-quarter:2, quarter:-quarter:2].mean(axis=(1, 2)))
        probabilities, colour = np.concatenate(parts), np.median(np.concatenate(colours), axis=0)
        probability = 1 - probabilities[:, classes.index(self.healthy_class)]
        prediction = np.array(classes)[self.decision.calls(probabilities)]
        suspects = self._suspects(probability, prediction)
        look = np.pad(colour, (0, len(LOOK) - len(colour)), constant_values=np.nan)
        unlike = self._share_unlike(self._crop(picture, cells[:: max(1, len(cells) // _CELLS_FOR_THE_LOOK)]))
        return Calls(probability, prediction, suspects, self._crop(picture, cells.iloc[suspects]), look, unlike)

    def _crop(self, picture: Image.Image, cells: pd.DataFrame) -> np.ndarray:
        return crop_cells(picture, cells, self.classifier.image_size, self.classifier.domain.knows_only_cut_outs)

    def _probabilities(self, images: torch.Tensor) -> np.ndarray:
        classifier, decision = self.classifier, self.decision
        probabilities = decision.probabilities(classifier.network(images).cpu().numpy())
        suspicion = 1 - probabilities[:, classifier.classes.index(self.healthy_class)]
        doubtful = suspicion >= min(_PLAINLY_HEALTHY, decision.threshold / 10)
        if classifier.test_time_flips and doubtful.any():
            probabilities[doubtful] = decision.probabilities(classifier(images[doubtful]).cpu().numpy())
        return probabilities

    def _share_unlike(self, crops: np.ndarray) -> float:
        # Not by their surround, which is ours and not the laboratory's.
        laboratories = [{**ranges, "background": [0.0, 1.0]} for ranges in self.classifier.domain.laboratories]
        return float(np.mean([traits != "" for traits in unusual_traits(measure_traits(crops), laboratories)]))


class FieldCaller(ThinCaller):
    """For a model of whole fields, whose small network spares the large one the plainly healthy cells."""

    classifier: FieldClassifier

    def __init__(self, classifier: FieldClassifier) -> None:
        super().__init__(classifier)
        self.subtype, self.laboratories = "stage" if classifier.subtypes["stage"] else None, classifier.laboratories

    def call(self, picture: Image.Image, pixels: np.ndarray, cells: pd.DataFrame) -> Calls:
        model, field = self.classifier, FieldCrops(pixels, cells)
        screened = model.screen(self._images(field.small_crops())).cpu().numpy()
        # The most suspect few always go on, so that the review has something to show.
        passed = np.union1d(
            np.flatnonzero(screened >= model.shortcut.screen_floor), screened.argsort()[-FEWEST_SUSPECTS:]
        )
        crops, log_odds = field.cut_out(cells.iloc[passed], model.image_size), passed_over(screened)
        names = np.full(len(cells), model.classes[1], dtype=object)
        for start in range(0, len(passed), _CELLS_AT_ONCE):
            rows = passed[start : start + _CELLS_AT_ONCE]
            images = self._images(crops[start : start + _CELLS_AT_ONCE])
            log_odds[rows], subtypes = model.read_orientations(images, model.shortcut.flips_floor)
            names[rows] = model.name_subtypes(subtypes).get("stage", model.classes[1])
        probabilities = self.decision.probabilities(to_logits(log_odds))
        prediction = np.where(self.decision.calls(probabilities), names, self.healthy_class)
        shown = self._suspects(probabilities[passed, 1], prediction[passed])
        unlike = float(is_unlike(field.look, model.laboratories))
        return Calls(probabilities[:, 1], prediction, passed[shown], crops[shown], field.look, unlike)


class ThickCaller(Caller):
    """For a model of thick smears, which has its own finder."""

    classifier: ThickClassifier
    is_thick = True

    def __init__(self, classifier: ThickClassifier) -> None:
        super().__init__(classifier)
        self.subtype = next((kind for kind in ("species", "stage") if classifier.subtypes[kind]), None)
        self.laboratories, self.finds_white_cells = classifier.laboratories, classifier.white_cell_floor is not None

    def read(self, picture: Image.Image, pixels: np.ndarray) -> tuple[pd.DataFrame, Calls] | str:
        model, field = self.classifier, level_field(pixels)
        if field.problem:
            return field.problem
        objects = model.read_field(field.pixels)
        probability, is_called = model.call_objects(objects)
        is_parasite = objects["kind"].to_numpy() == PARASITE
        names = objects[f"{self.subtype}_called"].to_numpy() if self.subtype else model.classes[1]
        probability, prediction = probability[is_parasite], np.where(is_called, names, self.healthy_class)[is_parasite]
        suspects = self._suspects(probability, prediction)
        crops = thick_crops(field.pixels, centres(objects)[is_parasite][suspects], model.image_size)
        calls = Calls(probability, prediction, suspects, crops, field.look, is_unlike(field.look, model.laboratories))
        return field.to_photograph(objects[is_parasite | is_called]), calls


def caller_for(classifier: ImageClassifier) -> Caller:
    if not classifier.card:
        raise UserError("diagnose needs a model that was validated. Give the checkpoints/best.ckpt of a finished run.")
    if isinstance(classifier, ThickClassifier):
        return ThickCaller(classifier)
    return FieldCaller(classifier) if isinstance(classifier, FieldClassifier) else CellCaller(classifier)

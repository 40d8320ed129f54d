"""Why one patient got their probability, in sentences that set their values beside typical ones."""

import math
from dataclasses import dataclass

import numpy as np

from giemsa.explain import tables
from giemsa.lightning_modules import ClinicalEnsembles
from giemsa.lightning_modules.tables.predictors import NONE
from giemsa.report.wording import format_count
from giemsa.schema import Column

_MOST_REASONS = 6
# Less than this rounds to no percentage point.
_LEAST_CHANGE = 0.005
# Units are stored in lower case, without their signs.
_UNITS = {"c": "°C", "f": "°F"}
_ORDERS_FROM_ONE_ROW = 100


@dataclass
class Contribution:
    """How far one of a patient's values moved their probability. `typical` is empty where it is not known."""

    column: str
    value: str
    typical: str
    change: float


def contributions_of(
    model: ClinicalEnsembles, row: np.ndarray, target: int, seed: int
) -> tuple[float, list[Contribution]]:
    """The probability of class `target` to start from, and each column's SHAP value, the largest first.

    It starts from the stored training rows. A shared checkpoint has none, and starts from one typical patient.
    """
    if model.background is None:
        typical = _typical_row(model)
        background = np.tile(typical, (_ORDERS_FROM_ONE_ROW, 1))
        usual = [
            "" if math.isnan(value) else f"typical: {_in_words(column, value)}"
            for column, value in zip(model.columns, typical, strict=True)
        ]
    else:
        background = model.background.numpy()
        usual = list(map(_among_training_rows, model.columns, row, background.T))
    predict, evaluations = model.calibrated_probabilities, tables.SHAP_EVALUATIONS_ALONE
    base, shares = tables.shap_values(predict, row[None], background, seed, evaluations)
    contributions = [
        Contribution(spaced(column.name), _in_words(column, value), words, float(change))
        for column, value, words, change in zip(model.columns, row, usual, shares[0, :, target], strict=True)
    ]
    return float(base[target]), sorted(contributions, key=lambda one: -abs(one.change))


def main_reasons(contributions: list[Contribution]) -> tuple[list[Contribution], float]:
    """Those worth a sentence, and the change that all others make together."""
    main = [one for one in contributions[:_MOST_REASONS] if abs(one.change) >= _LEAST_CHANGE]
    return main, sum(one.change for one in contributions[len(main) :])


def sentences_of(contributions: list[Contribution], noun: str) -> list[str]:
    main, rest = main_reasons(contributions)
    sentences = [
        f"{one.column[0].upper()}{one.column[1:]} is {one.value}{f' ({one.typical})' if one.typical else ''}. "
        f"This {'raises' if one.change > 0 else 'lowers'} the {noun} by {_points(one.change)}."
        for one in main
    ]
    if not main:
        return [f"No single value moves the {noun} by as much as a percentage point."]
    if len(main) < len(contributions) and abs(rest) >= _LEAST_CHANGE:
        sentences.append(f"All other values together {'raise' if rest > 0 else 'lower'} it by {_points(rest)}.")
    return sentences


def spaced(name: str) -> str:
    return name.replace("_", " ").strip() or name


def _points(change: float) -> str:
    return format_count(max(1, round(100 * abs(change))), "percentage point")


def _in_words(column: Column, value: float) -> str:
    unit = "" if math.isnan(value) else _UNITS.get(column.unit, column.unit)
    return f"{column.reads(value)} {unit}".strip()


def _among_training_rows(column: Column, value: float, training: np.ndarray) -> str:
    known = training[~np.isnan(training)]
    if math.isnan(value) and column.kind == "category":
        return "or is a category that the model does not know"
    if math.isnan(value):
        return f"as in {1 - len(known) / len(training):.0%} of the training patients"
    if column.kind != "number" or column.holds_codes:
        return f"as in {np.mean(training == value):.0%} of the training patients"
    if not len(known):
        return ""
    low, middle, high = (float(f"{cut:.3g}") for cut in np.quantile(known, [0.25, 0.5, 0.75]))
    return f"typical: {_in_words(column, middle)}; half of the training patients had {low:g} to {high:g}"


def _typical_row(model: ClinicalEnsembles) -> np.ndarray:
    """The medians and commonest categories, as the model's own preparation knows them; NaN where it does not."""
    preparation = model.chosen["tuned"].preparation
    row = np.full(len(model.columns), np.nan)
    for index in np.unique(preparation.column):
        own = preparation.column == index
        levels, shares = preparation.level[own], preparation.mean[own]
        if levels[0] == NONE:
            median = preparation.fill[own][0]
            row[index] = median if model.columns[index].kind == "number" else round(median)
        # The commonest category may be one that the selection dropped.
        elif shares.max() >= 1 - shares.sum():
            row[index] = levels[shares.argmax()]
    return row

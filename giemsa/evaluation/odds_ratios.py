"""Adjusted odds ratios in a table's own units.

They come from a logistic regression of their own. The tuned one is penalised and balanced, so its coefficients are
shrunk and would have false intervals.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import norm

from giemsa.errors import format_list
from giemsa.evaluation.clinical_value import contrasted_classes
from giemsa.evaluation.intervals import units_of
from giemsa.evaluation.logistic import fit_logistic, independent_terms, variance_inflation
from giemsa.schema import Column

MOST_TERMS = 200
# A category that fewer patients have is not named.
FEWEST_PATIENTS = 5
_PATIENTS_A_TERM = 10
_HIGH_INFLATION = 10
_TABLE_COLUMNS = ["class", "column", "contrast", "odds_ratio", "low", "high", "p_value", "note"]


@dataclass(frozen=True)
class OddsRatios:
    """`table` has a row for each class and term. `class` is the one that is set against the rest."""

    table: pd.DataFrame
    method: str
    caveats: list[str]


@dataclass(frozen=True)
class _Term:
    column: str
    contrast: str
    values: np.ndarray


def odds_ratios(
    columns: Sequence[Column], values: np.ndarray, labels: np.ndarray, patients: pd.Series, classes: Sequence[str]
) -> OddsRatios:
    """From training rows: their values, with NaN for a missing one, their class indices and their patients."""
    used, complete, caveats = _complete_rows(columns, np.isnan(values), labels)
    values, labels, units = values[complete], labels[complete], units_of(patients[complete])
    terms = [term for index in used for term in _terms_of(columns[index], values[:, index], units)]
    if not 0 < len(terms) <= MOST_TERMS:
        caveats.append(f"Odds ratios need from 1 to {MOST_TERMS} terms, and these columns give {len(terms):,}.")
        return OddsRatios(pd.DataFrame(columns=_TABLE_COLUMNS), "", caveats)
    design = np.column_stack([term.values for term in terms])
    kept = independent_terms(design)
    notes = np.where(np.ptp(design, axis=0) > 0, "left out: follows from the terms above", "left out: does not vary")
    notes, design = notes.astype(object), design[:, kept]
    notes[kept] = [
        f"collinear: VIF {factor:,.0f}" if factor > _HIGH_INFLATION else "" for factor in variance_inflation(design)
    ]
    tables = []
    for index in contrasted_classes(classes):
        coefficients, errors = np.full((2, len(terms)), np.nan)
        fit = fit_logistic(design, labels == index, units)
        coefficients[kept], errors[kept] = fit.coefficients, fit.errors
        table = _tabulate(terms, coefficients, errors)
        table["note"] = np.where(kept & np.isnan(coefficients), "no estimate: separation", notes)
        tables.append(table.assign(**{"class": classes[index]})[_TABLE_COLUMNS])
    table = pd.concat(tables, ignore_index=True)
    caveats += _caveats_on(table)
    fewest = min(len(np.unique(units[labels == index])) for index in range(len(classes)))
    if fewest < _PATIENTS_A_TERM * kept.sum():
        caveats.append(
            f"The smallest class has {fewest:,} patients for {kept.sum()} terms. With fewer than {_PATIENTS_A_TERM} "
            "for each term, odds ratios tend to lie too far from 1. Name fewer columns in --data.features."
        )
    return OddsRatios(table, _describe_method(units, len(classes)), caveats)


def _complete_rows(
    columns: Sequence[Column], missing: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The columns to use and the rows that have them all. Each class keeps half of its rows, or more."""
    members = [labels == index for index in np.unique(labels)]
    worst_shares = np.max([missing[rows].mean(axis=0) for rows in members], axis=0)
    used, complete = np.zeros(len(columns), dtype=bool), np.ones(len(labels), dtype=bool)
    for index in worst_shares.argsort(kind="stable"):
        remaining = complete & ~missing[:, index]
        if all(remaining[rows].mean() >= 0.5 for rows in members):
            used[index], complete = True, remaining
    names, caveats = np.array([column.name for column in columns], dtype=object), []
    if not used.all():
        caveats.append(
            f"These columns are left out, since their missing values would cost a class over half of its rows: "
            f"{format_list(names[~used], 20)}."
        )
    if not complete.all():
        caveats.append(
            f"{(~complete).sum():,} of the {len(complete):,} training rows are left out, since they lack a value in "
            f"{format_list(names[used & missing.any(axis=0)], 20)}."
        )
    return np.flatnonzero(used), complete, caveats


def _terms_of(column: Column, values: np.ndarray, units: np.ndarray) -> list[_Term]:
    if column.kind == "number":
        spread = values.std()
        # For one unit of a count in the thousands, every odds ratio would read 1.000.
        step = 1.0 if np.ptp(values) == 0 or 0.1 <= spread < 30 or _are_whole_and_close(values) else _magnitude(spread)
        return [_Term(column.name, f"per {step:,.10g} {column.unit}".rstrip(), values / step)]
    if column.kind == "binary":
        return [_Term(column.name, f"{column.levels[1]} against {column.levels[0]}", values)]
    patients = pd.Series(units).groupby(values).nunique()
    common = patients[patients >= FEWEST_PATIENTS]
    if common.empty or len(patients) == 1:
        return [_Term(column.name, "no two categories to compare", np.zeros(len(values)))]
    reference = common.idxmax()
    groups = [(column.reads(level), values == level) for level in common.index.drop(reference)]
    if len(common) < len(patients):
        groups.append(("rare categories", ~np.isin(values, common.index)))
    return [_Term(column.name, f"{name} against {column.reads(reference)}", 1.0 * rows) for name, rows in groups]


def _are_whole_and_close(values: np.ndarray) -> bool:
    return bool(values.std() < 1 and (values % 1 == 0).all())


def _magnitude(value: float) -> float:
    return float(10 ** np.floor(np.log10(value)))


def _tabulate(terms: list[_Term], coefficients: np.ndarray, errors: np.ndarray) -> pd.DataFrame:
    margins = norm.ppf(0.975) * errors
    with np.errstate(over="ignore"):
        ratios, lows, highs = np.exp([coefficients, coefficients - margins, coefficients + margins])
    names = {"column": [term.column for term in terms], "contrast": [term.contrast for term in terms]}
    p_values = 2 * norm.sf(np.abs(coefficients) / errors)
    return pd.DataFrame({**names, "odds_ratio": ratios, "low": lows, "high": highs, "p_value": p_values})


def _caveats_on(table: pd.DataFrame) -> list[str]:
    sentences = {
        "no estimate": "Some terms have no finite odds ratio, because they predict the class of some or all rows "
        "without error (separation): {}.",
        "collinear": f"Some terms nearly follow from the others (a variance inflation factor above {_HIGH_INFLATION}), "
        "so their odds ratios are unstable and mean little one by one: {}.",
    }
    return [
        sentence.format(format_list(names.unique(), 20))
        for start, sentence in sentences.items()
        if len(names := table["column"][table["note"].str.startswith(start)])
    ]


def _describe_method(units: np.ndarray, n_classes: int) -> str:
    n_patients = units.max() + 1
    contrast = ", for each class against the rest" if n_classes > 2 else ""
    errors = f" from errors clustered within the {n_patients:,} patients" if n_patients < len(units) else ""
    return (
        f"Odds ratios came from an unpenalised logistic regression on {len(units):,} complete training rows, without "
        f"balancing{contrast}. Each was adjusted for all the other terms, with a 95% Wald interval{errors}."
    )

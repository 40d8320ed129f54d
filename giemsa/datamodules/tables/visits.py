"""Recognising one patient's visits by the values that stay the same from one to the next."""

import numpy as np
import pandas as pd
from scipy.stats import binom

_PAIRS = 20_000
_MOST_SEEDS = 30
_FEWEST_VALUES = 8
_FEWEST_PATIENTS, _MOST_ROWS_EACH = 15, 30

Pairs = tuple[np.ndarray, np.ndarray]


def constant_within(groups: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """For each column of `codes`, whether rows of one group agree in it, as they would not by chance.

    Both hold -1 for a missing value. Groups must be numbered in the order of their values: a column that follows
    from that order, as an age band does from the age, says nothing about patients.
    """
    rows = np.flatnonzero(groups >= 0)
    rows = rows[np.argsort(groups[rows], kind="stable")]
    same = groups[rows[1:]] == groups[rows[:-1]]
    within, between = (_sample((rows[:-1][which], rows[1:][which])) for which in (same, ~same))
    constant = np.zeros(codes.shape[1], dtype=bool)
    for index, column in enumerate(codes.T):
        (agreeing, pairs), (by_chance, others) = _count_agreeing(column, within), _count_agreeing(column, between)
        chance = (by_chance + 1) / (others + 2)
        # A slip or a birthday may change a few.
        if pairs and chance < 0.85 and agreeing / pairs >= chance + 0.85 * (1 - chance):
            constant[index] = agreeing * np.log(chance) < np.log(1e-4)
    return constant


def find_patient_marks(values: np.ndarray, is_number: list[bool], labels: np.ndarray) -> list[int]:
    """Columns in which rows agree all at once far more often than different people would; none if there are none.

    Rows that are equal in one column are set against rows that are nearly equal in it. Related measurements agree
    about as often in both, and one patient's age, sex and height only in the first.
    """
    codes = np.column_stack([pd.factorize(column, sort=True)[0] for column in (*values.T, labels)])
    # Copies of whole rows are another matter.
    distinct = ~pd.DataFrame(codes).duplicated().to_numpy()
    values, codes = values[distinct], codes[distinct]
    sizes = codes[:, :-1].max(axis=0) + 1
    seeds = [seed for seed in np.argsort(-sizes, kind="stable") if is_number[seed] and sizes[seed] >= _FEWEST_VALUES]
    found = [_marks_beside(int(seed), values[:, seed], codes) for seed in seeds[:_MOST_SEEDS]]
    # In standard deviations. The more pairs of columns are tried, the more it takes.
    enough = 0.7 + np.sqrt(2 * np.log(max(1, len(found)) * codes.shape[1]))
    for evidence, marks in sorted(found, reverse=True):
        if evidence < enough:
            break
        marks = [mark for mark in marks if mark < values.shape[1]]
        rows_each = pd.DataFrame(codes[:, marks]).value_counts()
        few_rows_each = rows_each.mean() <= _MOST_ROWS_EACH and rows_each.max() <= len(codes) / 5
        if len(rows_each) >= _FEWEST_PATIENTS and few_rows_each:
            return sorted(marks)
    return []


def _marks_beside(seed: int, seed_values: np.ndarray, codes: np.ndarray) -> tuple[float, list[int]]:
    equal, near, unrelated = _pairs_by_value(seed_values)
    if len(equal[0]) < 10:
        return 0.0, []
    agree = [codes[first] == codes[second] for first, second in (equal, near, unrelated)]

    def evidence_of(counts: list[np.ndarray]) -> np.ndarray:
        by_chance = np.maximum(counts[1], counts[2])
        return (counts[0] - by_chance) / np.sqrt(counts[0] + by_chance + 1)

    def count(columns: list[int]) -> tuple[int, int]:
        observed, *by_chance = (int(pairs[:, columns].all(axis=1).sum()) for pairs in agree)
        return observed, max(by_chance)

    label = codes.shape[1] - 1
    usable = ~_follows_from(codes[equal[0]], seed)
    marks: list[int] = []
    evidence, remaining = 0.0, agree
    while (gains := np.where(usable, evidence_of([pairs.sum(axis=0) for pairs in remaining]), 0)).max() > evidence:
        evidence = float(gains.max())
        marks.append(int(gains.argmax()))
        remaining = [pairs[pairs[:, marks[-1]]] for pairs in remaining]
    # A column that merely tends to stay the same would part a patient's rows.
    for mark in marks[::-1]:
        fewer = [other for other in marks if other != mark]
        if fewer and np.subtract(*count(fewer)) > 1.1 * np.subtract(*count(marks)):
            marks = fewer
    observed, by_chance = count(marks)
    # A ratio of two columns agrees whenever both do, but a patient's height agrees whatever else does.
    if not marks or np.subtract(*count(marks[:1])) < 0.4 * (observed - by_chance):
        return 0.0, []
    # Nor is one value that many rows share, such as zero, a sign of patients.
    marked, similar = (pairs[:, [mark for mark in marks if mark != label]].all(axis=1) for pairs in agree[:2])
    if len(set(codes[equal[0], seed][marked])) < _FEWEST_VALUES:
        return 0.0, []
    # Rows leak only if they share their label more often than similar rows do.
    usual = agree[2][:, label].mean()
    # There may be few similar pairs, so ten usual ones are counted with them.
    usual = max(usual, (agree[1][similar, label].sum() + 10 * usual) / (similar.sum() + 10))
    if binom.sf(agree[0][marked, label].sum() - 1, marked.sum(), usual) > 1e-4:
        return 0.0, []
    # An analyser's quirks also make a few rows agree, so a slight excess counts only if it is all over the table.
    widespread = label in marks and observed - by_chance >= 0.12 * min(len(codes), len(marked))
    return (evidence, [seed, *marks]) if observed >= (1.25 if widespread else 3) * by_chance else (0.0, [])


def _follows_from(codes: np.ndarray, seed: int) -> np.ndarray:
    """Whether each column rises or falls with the seed, as one that is computed from it does."""
    centred = codes - codes.mean(axis=0)
    norms = np.linalg.norm(centred, axis=0)
    return np.abs(centred[:, seed] @ centred) >= 0.9 * norms * norms[seed]


def _pairs_by_value(values: np.ndarray) -> tuple[Pairs, Pairs, Pairs]:
    """As many pairs of rows with equal values as with neighbouring ones, and with any."""
    random = np.random.default_rng(0)
    rows = random.permutation(np.flatnonzero(~np.isnan(values)))
    # Laboratories round differently, so a number's neighbour is the next one with as many decimals.
    roundness = sum(values[rows].round(decimals) == values[rows] for decimals in range(4))
    rows = rows[np.lexsort((values[rows], roundness))]
    starts = np.flatnonzero(np.append(True, np.diff(values[rows]) != 0))
    sizes = np.diff(starts, append=len(rows))
    block = np.repeat(np.arange(len(starts)), sizes)
    # Each row is paired with the next few of its value; more would count a large group's rows too often.
    lags = [np.flatnonzero(block[lag:] == block[:-lag]) for lag in range(1, 5)]
    first, second = _sample(
        (np.concatenate(lags), np.concatenate([places + lag for lag, places in enumerate(lags, start=1)]))
    )
    beside = block[first] + random.choice([-1, 1], len(first))
    beside = np.where((beside < 0) | (beside == len(starts)), 2 * block[first] - beside, beside) % len(starts)
    near = starts[beside] + random.integers(sizes[beside])
    return (rows[first], rows[second]), (rows[first], rows[near]), (rows[first], random.choice(rows, len(first)))


def _sample(pairs: Pairs) -> Pairs:
    every = len(pairs[0]) // _PAIRS + 1
    return pairs[0][::every], pairs[1][::every]


def _count_agreeing(column: np.ndarray, pairs: Pairs) -> tuple[int, int]:
    """How many pairs agree, of those that have both values."""
    first, second = column[pairs[0]], column[pairs[1]]
    known = (first >= 0) & (second >= 0)
    return int((known & (first == second)).sum()), int(known.sum())

"""Which numbers are plausible in a column: its range, codes for "missing", and numbers in two units."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from giemsa.datamodules.tables.missing import Code
from giemsa.datamodules.tables.readings import Reading
from giemsa.datamodules.values import USUAL_CODE, flag
from giemsa.errors import UserError
from giemsa.schema import Column

_MOST_CODES = 5
# A value on this many rows describes no single patient.
_COMMON = 5


def with_ranges(columns: list[Column], training: np.ndarray) -> list[Column]:
    """The columns with their bounds and shares of missing values, unless they have those. Format 1 stored neither."""
    if not any(column.bounds for column in columns):
        columns = list(map(_with_bounds, columns, training.T))
    shares = np.ceil(100 * np.isnan(training).mean(axis=0)) / 100
    return [
        replace(column, missing_share=float(share)) if column.missing_share is None else column
        for column, share in zip(columns, shares, strict=True)
    ]


def _with_bounds(column: Column, values: np.ndarray) -> Column:
    """The column with the range that these training values make plausible."""
    known = np.sort(values[~np.isnan(values)])
    if column.kind != "number" or len(known) < _COMMON or known[0] == known[-1]:
        return column
    distinct, counts = np.unique(known, return_counts=True)
    # A count of children or episodes thins out towards its top, and may well go higher.
    if len(distinct) <= _MOST_CODES and (distinct % 1 == 0).all() and min(counts[[0, -1]]) >= 2 * _COMMON:
        return replace(column, bounds=[float(known[0]), float(known[-1])], holds_codes=True)
    # One slip in the training rows must not widen the range for good.
    trimmed = max(1, len(known) // 50)
    low, high = _plausible_range(known[trimmed:-trimmed])
    if low < high and len(distinct) > 2 * _MOST_CODES:
        known = known[(known >= low - (high - low) / 2) & (known <= high + (high - low) / 2)]
    low, high = _plausible_range(known)
    return replace(column, bounds=[_round_outward(low, high - low, -1), _round_outward(high, high - low, 1)])


def refuse_missing_codes(reading: Reading, answered: dict[str, list[Code]]) -> None:
    """`answered` holds the codes that the user has given for single columns."""
    suspects = {
        column.name: codes
        for column, values in reading.by_column()
        if column.kind == "number" and column.name not in answered and (codes := likely_missing_codes(values))
    }
    if suspects:
        found = "; ".join(f"{' and '.join(map(str, codes))} in '{name}'" for name, codes in suspects.items())
        no_codes: dict[str, list[Code]] = {name: [] for name in suspects}
        as_missing, as_real = answered | suspects, answered | no_codes
        raise UserError(
            f"These values look like codes for “missing”: {found}. If they are, give {flag('missing', as_missing)}. "
            f"If they are real values, give {flag('missing', as_real)}."
        )


def likely_missing_codes(values: np.ndarray) -> list[Code]:
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) < 3:
        return []
    # Codes lie at the ends, or are all nines. Several may hide each other, so each is set against the rest.
    ends = {*range(min(4, len(distinct))), *range(max(0, len(distinct) - 4), len(distinct))}
    nines = {int(place) for place in np.flatnonzero(np.isin(distinct, [999, 9999, 99999, 999999]))}
    usual = {place for place in ends | nines if USUAL_CODE.fullmatch(f"{distinct[place]:.10g}")}
    codes: list[Code] = []
    for place in sorted(usual | {0, len(distinct) - 1}):
        others = np.ones(len(distinct), dtype=bool)
        others[[place, *(other for other in usual if abs(distinct[other]) > 9 or distinct[other] < 0)]] = False
        if others.sum() < 2:
            continue
        value, count, rest = distinct[place], counts[place], np.repeat(distinct[others], counts[others])
        neighbours = np.delete(counts, place)[max(0, place - 5) : place + 5]
        spike = place in nines and count >= max(_COMMON, 5 * neighbours.max())
        if spike or _stands_apart(value, count, rest, place in usual):
            codes.append(int(value) if value % 1 == 0 else float(value))
    return codes


def refuse_two_scales(column: Column, values: np.ndarray, rows: pd.Index) -> None:
    """Bare numbers in two units lie in two clusters, a conversion apart."""
    distinct = np.unique(values[values > 0])
    if column.kind != "number" or len(distinct) < 4 * _COMMON:
        return
    logs = np.log(distinct)
    cut = int(np.diff(logs)[2:-2].argmax()) + 3
    if logs[cut] - logs[cut - 1] < 0.6 * max(np.ptp(logs[:cut]), np.ptp(logs[cut:])):
        return
    # Small whole numbers, such as children's ages, lie far apart as ratios.
    if distinct[cut - 1] < 10 and (distinct[:cut] % 1 == 0).all():
        return
    lower, upper = (values > 0) & (values < distinct[cut]), values >= distinct[cut]
    small, large = np.median(values[lower]), np.median(values[upper])
    # A few very low values, such as the platelets of severe malaria, are far from the rest only as ratios.
    gap = distinct[cut] - distinct[cut - 1]
    if lower.sum() < 0.1 * upper.sum() and large < 25 * small and gap < 0.3 * np.ptp(distinct[cut:]):
        return
    fahrenheit = 30 < small < 45 and abs(large - (1.8 * small + 32)) < 8
    if fahrenheit or any(0.75 < large / small / factor < 1.33 for factor in (10, 18, 88.4, 100, 1000, 10**6)):
        first, second = lower.argmax(), upper.argmax()
        raise UserError(
            f"Column '{column.name}' seems to mix units: row {rows[first]} holds {values[first]:g}, row "
            f"{rows[second]} holds {values[second]:g}, and the two kinds lie far apart. Write every number in one "
            f"unit. If they are in one, give {flag('keep', [column.name])}."
        )


def _stands_apart(value: float, count: int, rest: np.ndarray, is_usual_code: bool) -> bool:
    """`rest` is sorted."""
    gap, spread = max(rest[0] - value, value - rest[-1]), rest[-1] - rest[0]
    if gap <= 0:
        return False
    steps = np.diff(np.unique(rest))
    low, high = _plausible_range(rest)
    if value == 0:
        # Zero is real for a count or a dose, and then it is common or close to the other values.
        return bool(len(steps) >= 10 and 2 <= count < 0.25 * len(rest) and rest[0] > 0 and gap > 0.6 * spread)
    if not is_usual_code:
        return bool(len(steps) >= 10 and count >= 3 and not low - spread / 2 <= value <= high + spread / 2)
    if value < 0 <= rest[0]:
        # -1, 0 and 1 may be a scale.
        return bool(value < -1 or len(steps) > 1 or rest[0] > 0)
    if gap <= 3 * np.median(steps):
        return False
    nearby = (np.abs(rest - value) <= gap + spread / 20).sum()
    far = not low <= value <= high and (count > 1 or abs(value) > 9)
    return bool(far or (count >= 3 and gap > spread / 10 and (count > nearby or gap > spread)))


def _plausible_range(known: np.ndarray) -> tuple[float, float]:
    """The range of sorted values, widened by half, and by ratio where they are skewed, as counts are."""
    first, last = float(known[0]), float(known[-1])
    # Few rows show less of the range.
    margin = (last - first) * (0.5 + 10 / len(known))
    low, high = first - margin, last + margin
    if first >= 0 and last > 0:
        middle = float(np.median(known[known > 0]))
        high = max(high, last * (last / middle) ** 0.75)
        # A measurement that stays clear of zero, such as a haematocrit, is near zero only in another unit.
        clear_of_zero = first > last / 15 and first > 3 * float(np.diff(np.unique(known)).min(initial=last))
        low = max(low, first / 5 if clear_of_zero else 0.0)
    return low, high


def _round_outward(bound: float, span: float, direction: int) -> float:
    if bound == 0:
        return 0.0
    digits = 1 - math.floor(math.log10(min(abs(bound), span) or abs(bound)))
    return round(direction * math.ceil(direction * bound * 10.0**digits) / 10.0**digits, digits)

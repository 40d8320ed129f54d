"""Equal rows: copies of one row, or different people who agree by chance."""

import hashlib

import numpy as np
import pandas as pd
from scipy.stats import betabinom, chi2_contingency, gamma, poisson

from giemsa.datamodules.splits import linked_groups

# Symptoms go together, so people agree more often than independent columns would.
_DEPENDENCE_MARGIN = 10
_CHANCE = 0.001
# With fewer different rows, or one that is more common, whole sets of equal rows cannot be dealt into folds.
_FEWEST_PATTERNS, _LARGEST_SHARE = 12, 0.2


def row_bytes(values: np.ndarray) -> list[bytes]:
    # Adding 0 makes -0.0 equal 0.0.
    return [row.tobytes() for row in np.nan_to_num(values, nan=np.inf) + 0.0]


def hash_rows(values: np.ndarray) -> np.ndarray:
    """A number for each row, which stays the same in every release."""
    return np.frombuffer(b"".join(hashlib.sha256(row).digest()[:8] for row in row_bytes(values)), dtype="<i8").copy()


def link_rows(n_rows: int, keys: list[np.ndarray]) -> np.ndarray:
    """Number the sets of rows that are joined by a value of any key. An empty text joins none."""
    groups = np.arange(n_rows)
    for key in keys:
        groups = linked_groups(pd.DataFrame({"patient": key, "copies": groups}))
    return groups


def are_distinctive(values: np.ndarray) -> bool:
    """Whether different people hardly ever agree in every column."""
    return len(values) * _chance_of_equal_rows(values) * _DEPENDENCE_MARGIN < 0.1


def find_copies(values: np.ndarray, people: np.ndarray, samples: pd.DataFrame) -> np.ndarray:
    """For each row that must stay with its equals, a key that they share; an empty one for the others."""
    hashes, distinctive = hash_rows(values), are_distinctive(values)
    together = rows_to_keep_together(values, hashes, samples["label"].to_numpy())
    if not distinctive and would_chain_patients(people, hashes, together):
        together[:] = False
    tested = (samples["split"] == "test").to_numpy()
    # Twins by chance are no reason to refuse a ready-made split.
    is_ready_made = tested.any() and not tested.all()
    if is_ready_made and not distinctive and not copies_among(values[tested], hashes[~tested], values[~tested]).any():
        together &= ~np.isin(hashes, hashes[tested])
    return np.where(together, hashes.astype(str), "")


def rows_to_keep_together(values: np.ndarray, hashes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The rows that have an equal row, and may be copies of it.

    Keeping chance twins together does no harm while they are few. Where most rows have one, it would test the
    model only on combinations that it never saw, so there it takes more twins than chance explains.
    """
    _, pattern, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    repeated = counts[pattern] > 1
    if are_distinctive(values):
        return repeated
    crowded = repeated.mean() > 0.5
    if crowded and (len(counts) < _FEWEST_PATTERNS or not agree_beyond_chance(values, labels)):
        return np.zeros(len(values), dtype=bool)
    return repeated & (counts[pattern] <= max(2, _LARGEST_SHARE * len(values)))


def agree_beyond_chance(values: np.ndarray, labels: np.ndarray) -> bool:
    """Whether equal rows are a sign of copies."""
    hashes = hash_rows(values)
    return are_distinctive(values) or any(
        _has_excess_twins(values[labels == label], hashes[labels == label]) for label in set(labels)
    )


def would_chain_patients(people: np.ndarray, hashes: np.ndarray, together: np.ndarray) -> bool:
    """Whether twins among patients' many visits would tie so many patients together that no fair split is left."""
    linked = link_rows(len(people), [people, np.where(together, hashes.astype(str), "")])
    return bool(np.bincount(linked).max() > max(_LARGEST_SHARE * len(people), 2 * np.bincount(people).max()))


def chance_of_agreeing(values: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """For each row, at most how likely another person like those in `reference` is to have all its values."""
    chance = np.full(len(values), float(_DEPENDENCE_MARGIN))
    for column, known in zip(np.nan_to_num(values, nan=np.inf).T, np.nan_to_num(reference, nan=np.inf).T, strict=True):
        shares = pd.Series(known).value_counts(normalize=True)
        chance *= shares.reindex(column).fillna(1 / len(known)).to_numpy()
    return np.minimum(chance, 1)


def beyond_chance(matches: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The matches, if there are more than each row's `expected` number explains."""
    return matches & (matches.sum() > poisson.ppf(1 - _CHANCE, np.minimum(expected, 1).sum()))


def copies_among(values: np.ndarray, seen: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The rows whose hash is in `seen`, if there are more of them than among new people like those in `reference`."""
    hashes, chance = hash_rows(values), chance_of_agreeing(values, reference)
    counts = pd.Series(seen).value_counts()
    times_seen = counts.reindex(hashes, fill_value=0).to_numpy()
    if _counts_agree_too_well(hashes, counts):
        return times_seen > 0
    # Anybody may have a common combination of symptoms, so the evidence is in the rare ones. New people match a
    # row that was seen once or twice as often as the seen rows match each other.
    rare = times_seen <= 2
    twins, singles = int(counts[counts.isin([2, 3])].sum()), int((counts == 1).sum())
    matches = times_seen > 0
    if (matches & rare).sum() > betabinom.ppf(1 - _CHANCE, rare.sum(), twins + 1, singles + 1):
        return matches
    # Oversampling before training inflates that rate, but not the rate at which the new rows match each other.
    pairs = pd.Series(hashes).duplicated(keep=False).sum() / 2
    most_twins = 2 * gamma.ppf(1 - _CHANCE, pairs + 1) * max(1, len(seen) / len(hashes))
    if matches.sum() > poisson.ppf(1 - _CHANCE, most_twins):
        return matches
    # In a wide table, even one match is no accident.
    expected = chance * len(seen) * _DEPENDENCE_MARGIN
    return beyond_chance(matches & (rare | (expected < 0.01)), expected)


def _counts_agree_too_well(hashes: np.ndarray, seen_counts: pd.Series) -> bool:
    """In a narrow table every row matches, but new people do not come in the very same numbers."""
    table = pd.concat([pd.Series(hashes).value_counts(), seen_counts], axis=1).fillna(0).to_numpy()
    if len(table) < 3 or len(hashes) < 30:
        return False
    return bool(chi2_contingency(table).pvalue > 1 - _CHANCE / 10)


def _has_excess_twins(values: np.ndarray, hashes: np.ndarray) -> bool:
    counts = np.unique(hashes, return_counts=True)[1]
    expected = len(values) * (len(values) - 1) / 2 * _chance_of_equal_rows(values)
    return bool((counts * (counts - 1) / 2).sum() > max(1.15 * expected, poisson.ppf(1 - _CHANCE, expected)))


def _chance_of_equal_rows(values: np.ndarray) -> float:
    """How likely two different people are to agree in every column, were the columns independent."""
    shares = (pd.Series(column).value_counts(normalize=True, dropna=False) for column in values.T)
    # A value that appears once may never appear again.
    return float(np.prod([max((share**2).sum() - 1 / len(values), 1e-6) for share in shares]))


def digests_of(values: np.ndarray, ids: pd.Series | None) -> list[str]:
    """What finds a row of the run's own split again. Where different people often agree, that also takes its id."""
    contents = row_bytes(values)
    if ids is not None:
        contents = [content + number.encode() for content, number in zip(contents, ids, strict=True)]
    return [hashlib.sha256(content).hexdigest()[:32] for content in contents]

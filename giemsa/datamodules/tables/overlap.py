"""Recognising the training table's people in another table, where rows or ids are not quite as they were."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy.stats import binom

from giemsa.datamodules.tables.columns import patients_in
from giemsa.datamodules.tables.people import STEMS, People, keys_of, stems_of
from giemsa.datamodules.values import decimals_of
from giemsa.errors import UserError, format_list
from giemsa.runs.provenance import Provenance
from giemsa.spelling import normalise_name

# Any two of these blocks of columns may have changed.
_BLOCKS = 12
_CHANCE = 1e-6
# A column with fewer different values than this, for each person, holds texts that anybody may have.
_PERSONAL = 0.8


def aliases_of(people: People, persons: np.ndarray) -> np.ndarray:
    """For each row, a line for each id by which a later table may know its patient."""
    aliases = pd.Series("", index=people.cells.index, dtype=object)
    for name in people.cells:
        ids = patients_in(people.cells[name])
        keys, filled = keys_of(ids), ids != ""
        if keys[filled].nunique() >= _PERSONAL * len(set(persons[filled])):
            lines = f"header {normalise_name(name)}\nid " + keys + "\npart " + _telling_part(ids, keys) + "\n"
            aliases += lines.where(filled, "")
    if people.stem is not None:
        aliases += (f"stem {people.stem} " + keys_of(people.patients)).where(people.patients != "", "")
    return aliases.to_numpy()


def refuse_known_ids(cells: pd.DataFrame, naming: set[str], provenance: Provenance) -> list[str]:
    """Stop at the ids of training patients. Returns caveats on those that other people may well have too."""
    caveats = []
    has_known_header = provenance.saw_alias(
        pd.Series([f"header {normalise_name(name)}" for name in cells], dtype=object)
    )
    for name, is_known in zip(cells, has_known_header, strict=True):
        if not (is_known or name in naming):
            continue
        ids = patients_in(cells[name]).drop_duplicates()
        if (ids := ids[ids != ""]).empty:
            continue
        keys = keys_of(ids)
        seen = provenance.saw_alias("id " + keys)
        for stem in range(len(STEMS)):
            seen = seen | provenance.saw_alias(f"stem {stem} " + keys_of(stems_of(ids, stem)))
        # Names and notes are shared by chance, and so are the bare numbers of two registers.
        is_code = keys.str.contains(r"\d") & (keys.str.count(r"[^\W\d_]{3,}") < 2) & (is_known | ~keys.str.isdigit())
        counts_rows = normalise_name(name) == "id" and keys.tolist() == [str(row + 1) for row in range(len(cells))]
        if not counts_rows and (seen.mean() > 0.5 or (seen & is_code).any()):
            raise UserError(
                f"The model was trained or tuned on {seen.sum():,} of the patients in column '{name}' "
                f"({format_list(ids[seen], 3)}), so its score would be too high. Remove their rows. "
                "If they are other people with the same ids, give them new ids or remove the column."
            )
        alike = provenance.saw_alias("part " + keys)
        if (stems := keys_of(stems_of(ids, 0))).is_unique:
            alike = alike | provenance.saw_alias("part " + stems)
        if seen.any() or alike.mean() > 0.5:
            examples = ids[seen] if seen.any() else ids[alike]
            caveats.append(
                f"{len(examples):,} values of column '{name}' ({format_list(examples, 3)}) are also in the training "
                "table's ids or names. If they are the same people, the score is too high."
            )
    return caveats


def altered_copies(values: np.ndarray, training: np.ndarray) -> np.ndarray:
    """The rows that are `training` rows after rounding, and after emptying or changing some columns.

    Where just two rows agree, new people are as often both from one table as one from each. Copies always cross.
    """
    codes: list[np.ndarray] = []
    for new, old in zip(values.T, training.T, strict=True):
        if np.isnan(new).mean() < 0.95:
            both = np.concatenate([new, old]).round(min(decimals_of(new), decimals_of(old)))
            codes.append(pd.util.hash_array(pd.factorize(both)[0] + (len(codes) << 32)))
    found = np.zeros(len(values), dtype=bool)
    blocks = [np.sum(codes[start::_BLOCKS], axis=0) for start in range(min(_BLOCKS, len(codes)))]
    whole, is_new = np.sum(blocks, axis=0), np.arange(len(values) + len(training)) < len(values)
    # With a margin, since the two tables may hold different kinds of patient.
    crossing_chance = min(0.5, 6 * is_new.mean() * (1 - is_new.mean()))
    for count in range(min(3, len(blocks))):
        for changed in combinations(blocks, count):
            pattern = pd.factorize(whole - sum(changed))[0]
            sizes, new_rows = np.bincount(pattern), np.bincount(pattern, is_new)
            crossing = (sizes == 2) & (new_rows == 1)
            if binom.sf(crossing.sum() - 1, (sizes == 2).sum(), crossing_chance) < _CHANCE:
                found |= (new_rows < sizes)[pattern[is_new]]
        # Fewer columns would add more rows that agree by chance.
        if found.any():
            break
    return found


def _telling_part(ids: pd.Series, keys: pd.Series) -> pd.Series:
    """What is left of KH007-D0 on another visit, or of KH007 without its prefix."""
    stems = stems_of(ids, 0)
    if stems.nunique() >= _PERSONAL * ids.nunique() and not stems.equals(ids):
        return keys_of(stems)
    return keys.str.replace(r"^\D+-(\d+)$", r"\1", regex=True).where(lambda parts: parts != keys, "")

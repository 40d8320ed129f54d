"""The target column's classes, and the user's choice among them."""

from collections.abc import Iterable, Mapping
from itertools import permutations

import numpy as np
import pandas as pd

from giemsa.class_names import class_key, means_infected
from giemsa.datamodules.labels import one_spelling
from giemsa.datamodules.values import flag, folded, truth_of
from giemsa.errors import UserError, format_list
from giemsa.inputs import Purpose
from giemsa.spelling import looks_misspelled, means_unknown, normalise_value

MAX_CLASSES = 20
# Among three or more, a rarer class is more likely a slip, and could not be tuned and tested anyway.
FEWEST_IN_A_CLASS = 10

Name = str | int | float | bool
# The classes to keep, or for each new class those that it merges.
ClassChoice = list[Name] | dict[str | int | bool, list[Name] | Name] | None


def labels_in(cells: pd.Series, purpose: Purpose, as_trained: bool, is_chosen: bool = False) -> np.ndarray:
    """The target's classes. Unless they are read `as_trained`, words stay words: a model's 1 need not be a yes."""
    text, target = folded(cells), cells.name
    if purpose.needs_labels and len(blank := cells.index.difference(text.index)):
        raise UserError(
            f"Row {format_list(blank)}, column '{target}': the target is missing. Fill it in, or remove the row."
        )
    labels = one_spelling(cells[text.index])
    keys = text.map({cell: _key_of(cell) for cell in set(text)})
    if keys.nunique() > 2:
        labels = keys.map(labels.groupby(keys).agg(lambda names: names.mode()[0]))
        if purpose.learns and not is_chosen:
            _refuse_doubtful_classes(labels, cells)
    else:
        truth = text.map({cell: truth_of(cell) for cell in set(text)})
        # Every spelling of yes and no gives the same classes, and so the same result.
        names = ("1", "0")
        if not as_trained and truth.notna().all() and not text.str[0].str.isdigit().any():
            names = ("positive", "negative") if text.str.match(r"pos|neg|[+-]").all() else ("yes", "no")
        if truth.notna().all() or not is_chosen:
            labels = labels.mask(truth.notna(), truth.map({1.0: names[0], 0.0: names[1]}))
    if purpose.learns and labels.nunique() == 1:
        raise UserError(f"Column '{target}' is '{labels.iloc[0]}' in every row; training needs two classes.")
    return labels.reindex(cells.index, fill_value="").to_numpy()


def refuse_unknown_classes(labels: np.ndarray, cells: pd.Series, classes: tuple[str, ...]) -> None:
    """For a trained model, name the rows of a class that it cannot have."""
    counts = pd.Series(labels).value_counts()
    if len(counts) > len(classes):
        known = set(map(_key_of, classes))
        usual = sorted(counts.index, key=lambda name: (_key_of(name) not in known, means_infected(name) is None))
        strays = cells[~np.isin(labels, usual[: len(classes)])]
        raise UserError(
            f"Row {strays.index[0]}, column '{cells.name}' holds '{strays.iloc[0]}', but the model has "
            f"{len(classes)} classes ({format_list(classes, MAX_CLASSES)}); {len(strays):,} rows hold something else."
        )


def renamed_classes(cells: pd.Series, choice: ClassChoice) -> pd.Series:
    """The target under its new names; NaN in a class that was not named."""
    merged = _merged(choice)
    # Another table may already use the new names.
    new_names = {_key_of(new): new for new in merged} | {_key_of(old): new for new in merged for old in merged[new]}
    return cells.map({cell: new_names.get(_key_of(cell)) for cell in set(cells)}).astype(object)


def chosen_classes(cells: pd.Series, choice: ClassChoice, fitting: bool) -> pd.Series:
    """The same without the rows of the classes that were not named. A row without a target stays, to be refused."""
    labels, filled = renamed_classes(cells, choice), cells[folded(cells).index]
    found, named = filled.drop_duplicates(), [old for olds in _merged(choice).values() for old in olds]
    absent = [old for old in named if _key_of(old) not in set(map(_key_of, found))]
    if labels.isna().all() or (fitting and absent):
        raise UserError(
            f"--data.classes names {format_list(absent)}, but column '{cells.name}' holds {format_list(found, 25)}."
        )
    keys, renamed = found.map(_key_of), labels[found.index].dropna().map(_key_of)
    if absent and keys.isin([*map(_key_of, _merged(choice))]).all() and (renamed != keys[renamed.index]).any():
        raise UserError(
            f"Column '{cells.name}' holds {format_list(found, 25)}, which may be the classes before --data.classes "
            "merges them, or after. If they are merged already, give --data.classes null."
        )
    _refuse_misspellings(filled, named, found[labels[found.index].isna()].head(10 * MAX_CLASSES))
    return labels.where(cells.index.isin(filled.index), "").dropna()


def merged_classes(choice: ClassChoice) -> dict[str, list[str]]:
    """Each new class with the old ones that it stands for, in one spelling. Empty if classes are only kept."""
    merged = _merged(choice) if isinstance(choice, Mapping) else {}
    return {normalise_value(new): sorted(map(normalise_value, merged[new])) for new in sorted(merged, key=_key_of)}


def _merged(choice: ClassChoice) -> dict[str, list[str]]:
    pairs = choice.items() if isinstance(choice, Mapping) else ((name, name) for name in choice or ())
    merged = {str(new): [*map(str, olds if isinstance(olds, list) else [olds])] for new, olds in pairs}
    named = pd.Series([old for olds in merged.values() for old in olds], dtype=object)
    if not 2 <= len(set(map(_key_of, merged))) == len(merged) <= MAX_CLASSES or not all(merged.values()):
        raise UserError(
            f"--data.classes takes 2 to {MAX_CLASSES} classes to keep, as in '[mild, severe]', or to merge, as in "
            "'{positive: [mild, severe], negative: [none]}'."
        )
    if len(twice := named[named.map(_key_of).duplicated()]):
        raise UserError(f"--data.classes names {format_list(twice)} more than once.")
    return merged


def _key_of(name: str) -> str:
    truth = truth_of(normalise_value(name))
    return class_key(name) if truth is None else f"{truth:g}"


def _refuse_doubtful_classes(labels: pd.Series, cells: pd.Series) -> None:
    """A slip must not become a class of its own."""
    counts = labels.value_counts()
    if len(counts) > MAX_CLASSES:
        raise UserError(
            f"Column '{cells.name}' has {len(counts):,} different values, and a target may have {MAX_CLASSES} classes. "
            "Group them, or choose another --data.target."
        )
    usual = sorted(counts.index, key=lambda name: means_infected(name) is None or name.isdigit())[:2]
    # Beside yes and no, a third answer is seldom a diagnosis.
    is_question = {means_infected(name) for name in usual} == {True, False} and not set(counts.index) <= _codes(counts)
    doubtful = [
        name
        for name, count in counts.items()
        if count < FEWEST_IN_A_CLASS or means_unknown(str(name)) or (is_question and name not in usual)
    ]
    if doubtful:
        strays, others = cells[labels.isin(doubtful)], sorted(set(counts.index) - set(doubtful))
        keeping = f", or leave them out with {flag('classes', others)}" if len(others) > 1 else ""
        raise UserError(
            f"Row {strays.index[0]}, column '{cells.name}' holds '{strays.iloc[0]}', which does not look like a class "
            f"beside {format_list(others, MAX_CLASSES) or 'the others'}; {len(strays):,} rows hold such a value. "
            f"Correct them{keeping}. If it is a class, name all classes in --data.classes."
        )
    for common, rare in permutations(counts.index, 2):
        if counts[rare] < counts[common] / 3:
            _refuse_misspellings(cells, [common], [rare])


def _codes(counts: pd.Series) -> set[str]:
    """The classes of a target that is coded 0, 1, 2 and so on."""
    return {name for name in counts.index if class_key(name) in map(str, range(len(counts)))}


def _refuse_misspellings(cells: pd.Series, classes: Iterable[str], others: Iterable[str]) -> None:
    for name, other in ((name, other) for other in others for name in classes):
        if looks_misspelled(name, other):
            raise UserError(
                f"Row {cells.index[cells.map(class_key) == class_key(other)][0]}, column '{cells.name}' holds "
                f"'{other}', which looks like a misspelling of '{name}'. Correct it, or name both in --data.classes."
            )

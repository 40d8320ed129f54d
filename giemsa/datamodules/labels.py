"""Class names: which one is the infected class, and how another data set's names map to a model's."""

from collections import Counter
from collections.abc import Iterable, Sequence

import pandas as pd

from giemsa.errors import UserError, some
from giemsa.spelling import plain, word

_INFECTED = {"parasitized", "parasitised", "infected", "positive", "pos", "1", "1_0", "yes", "true", "malaria"}
_HEALTHY = {"uninfected", "non_infected", "not_infected", "healthy", "normal", "negative", "neg"} | {
    "0",
    "0_0",
    "no",
    "false",
}


def means_infected(name: str) -> bool | None:
    """What a usual class name says, or None for any other name."""
    bare = plain(name).removeprefix("thick_").removeprefix("thin_")
    if name.strip().startswith("-") or bare not in _INFECTED | _HEALTHY:
        return None
    return bare in _INFECTED


def one_spelling(names: pd.Series) -> pd.Series:
    """Give names that differ only in case or spacing their most common spelling."""
    spelling: dict[str, str] = {}
    for name, _ in sorted(Counter(names).items(), key=lambda counted: (-counted[1], counted[0])):
        spelling.setdefault(word(name), name)
    return names.map({name: spelling[word(name)] for name in set(names)})


def ordered_classes(labels: Iterable[str], positive_class: str | None) -> list[str]:
    """The classes in the model's order. Of two, the infected one comes last."""
    names = sorted(set(labels), key=str.casefold)
    if len(names) < 2:
        raise UserError(f"The data has one class only ({some(names)}); training needs two or more.")
    if len(names) > 2:
        if positive_class is not None:
            raise UserError(f"--data.positive_class is for two classes, and the data has {some(names, 8)}.")
        for meaning in (True, False):
            if len(synonyms := [name for name in names if means_infected(name) is meaning]) > 1:
                raise UserError(f"The classes {some(synonyms)} look like one class. Give them one name.")
        return names
    positive = _positive_of(names, positive_class)
    return [*(name for name in names if name != positive), positive]


def as_model_classes(labels: Iterable[str], classes: Sequence[str], positive_class: str | None) -> dict[str, str]:
    """Map another data set's labels to the classes of a trained model, leaving out those that fit none."""
    by_name = {plain(name): name for name in classes}
    found = set(labels) - {""}
    mapping = {label: by_name[plain(label)] for label in found if plain(label) in by_name}
    if len(classes) > 2 or len(mapping) == len(found):
        return mapping
    if positive_class is not None and len(found) <= 2 and plain(positive_class) in map(plain, found):
        return {label: classes[plain(label) == plain(positive_class)] for label in found}
    meanings = {label: means_infected(label) for label in found}
    return {label: classes[meaning] for label, meaning in meanings.items() if meaning is not None} | mapping


def _positive_of(names: list[str], positive_class: str | None) -> str:
    if positive_class is not None:
        chosen = [name for name in names if plain(name) == plain(positive_class)]
        # A table's yes and no have become 1 and 0.
        if not chosen and (meaning := means_infected(positive_class)) is not None:
            chosen = [name for name in names if means_infected(name) is meaning]
        if not chosen:
            raise UserError(f"--data.positive_class is '{positive_class}', but the classes are {some(names)}.")
        return chosen[0]
    first, second = (means_infected(name) for name in names)
    if first is None or second is None or first == second:
        raise UserError(
            f"Which class is the infected one, '{names[0]}' or '{names[1]}'? Name it with --data.positive_class."
        )
    return names[0] if first else names[1]

"""Class names: which one is the infected class, and how another data set's names map to a model's."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import pandas as pd

from giemsa.class_names import class_key, diagnosis_of, means_infected
from giemsa.errors import UserError, format_list
from giemsa.spelling import normalise_value


def one_spelling(names: pd.Series) -> pd.Series:
    """Give names that differ only in case or spacing their most common spelling."""
    spelling: dict[str, str] = {}
    for name, _ in sorted(Counter(names).items(), key=lambda counted: (-counted[1], counted[0])):
        spelling.setdefault(normalise_value(name), name)
    return names.map({name: spelling[normalise_value(name)] for name in set(names)})


def ordered_classes(labels: Iterable[str], positive_class: str | None) -> list[str]:
    """The classes in the model's order. Of two, the infected one comes last."""
    names = sorted(set(labels), key=str.casefold)
    if len(names) < 2:
        raise UserError(f"The data has one class only ({format_list(names)}); training needs two or more.")
    if len(names) > 2:
        if positive_class is not None:
            raise UserError(f"--data.positive_class is for two classes, and the data has {format_list(names, 8)}.")
        for meaning in (True, False):
            if len(synonyms := [name for name in names if means_infected(name) is meaning]) > 1:
                raise UserError(f"The classes {format_list(synonyms)} look like one class. Give them one name.")
        return names
    positive = _positive_of(names, positive_class)
    return [*(name for name in names if name != positive), positive]


def as_model_classes(labels: Iterable[str], classes: Sequence[str], positive_class: str | None) -> dict[str, str]:
    """Map another data set's labels to the classes of a trained model, leaving out those that fit none."""
    by_key = {class_key(name): name for name in classes}
    found = set(labels) - {""}
    by_name = {label: by_key[class_key(label)] for label in found if class_key(label) in by_key}
    if len(classes) > 2:
        return by_name
    # A config that is used again holds the positive class of the training data, which names a class of the model.
    if positive_class is not None and len(found) <= 2:
        inherited = _match_class(classes, positive_class) == classes[1]
        if (positive := _match_class(found, positive_class, by_meaning=not inherited)) is not None:
            return {label: classes[label == positive] for label in found}
        if not inherited and len(found) == 2:
            raise UserError(
                f"--data.positive_class is '{positive_class}', but the classes are {format_list(sorted(found))}."
            )
        if not inherited and _match_class(classes, positive_class) is not None:
            return dict.fromkeys(by_name, classes[0])
    if len(by_name) == len(found):
        return by_name
    by_meaning = {label: name for label in found if (name := _class_meaning(label, classes)) is not None}
    if len(by_meaning) == len(found):
        return by_meaning
    if len(found) == 2 and all(class_key(label).lstrip("-").isdigit() for label in found):
        # Of another pair of codes, the one that the model also has need not mean the same.
        return {}
    return by_meaning | by_name


def fits_classes(labels: pd.Series, classes: Sequence[str], positive_class: str | None) -> bool:
    mapping = as_model_classes(labels, classes, positive_class)
    return set(mapping) == set(labels) and set(mapping.values()) == set(classes)


def relabelled(labels: pd.Series, classes: Sequence[str], positive_class: str | None, required: bool) -> pd.Series:
    """Under a trained model's names. Unless labels are `required`, one that fits no class becomes empty."""
    mapping = as_model_classes(labels, classes, positive_class)
    unknown = sorted(set(labels) - set(mapping))
    if unknown and classes and required:
        hint = " Name the infected one of two with --data.positive_class." if len(classes) == 2 else ""
        raise UserError(f"The model knows the classes {format_list(classes, 8)}, not {format_list(unknown)}.{hint}")
    return labels.map(lambda label: mapping.get(label, ""))


def _class_meaning(label: str, classes: Sequence[str]) -> str | None:
    """The one of a model's two classes that a usual name stands for."""
    meaning = means_infected(label)
    if meaning is None:
        return None
    if alike := [name for name in classes if diagnosis_of(name) is meaning]:
        return alike[0]
    # If the model's positive class is 0 or no, a yes may mean its 1, or that the patient is ill.
    if diagnosis_of(label) is None and means_infected(classes[1]) is False:
        return None
    return classes[meaning]


def _match_class(names: Collection[str], wanted: str, by_meaning: bool = True) -> str | None:
    chosen = [name for name in names if class_key(name) == class_key(wanted)]
    # A table's yes and no have become 1 and 0.
    if not chosen and by_meaning and (meaning := means_infected(wanted)) is not None:
        chosen = [name for name in names if means_infected(name) is meaning]
    return min(chosen, default=None)


def _positive_of(names: list[str], positive_class: str | None) -> str:
    if positive_class is not None:
        if (chosen := _match_class(names, positive_class)) is None:
            raise UserError(f"--data.positive_class is '{positive_class}', but the classes are {format_list(names)}.")
        return chosen
    first, second = (means_infected(name) for name in names)
    if first is None or second is None or first == second:
        raise UserError(
            f"Which class is the infected one, '{names[0]}' or '{names[1]}'? Name it with --data.positive_class."
        )
    return names[0] if first else names[1]

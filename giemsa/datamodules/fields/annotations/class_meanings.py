"""The meaning of each class of a source, or one question about all those that have none."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence

from giemsa.datamodules.fields.annotations.attributes import Label, meaning_of_label
from giemsa.datamodules.fields.annotations.entries import Entry
from giemsa.datamodules.fields.annotations.meanings import CHOICES, Meaning, meaning_of
from giemsa.errors import UserError, format_list

_MOST_NAMES_SHOWN = 100
_NUMBERED = re.compile(r"(.*?)[\s_\-#]*(\d+)")
# Two numbers may be the answers no and yes.
_FEWEST_NUMBERS = 3


def meanings_in(entries: Sequence[Entry], class_names: Mapping[str, str], where: str) -> dict[Label, Meaning]:
    counts = Counter(
        Label(shape.name, shape.attributes) for entry in entries for shape in entry.shapes if not shape.is_ignored
    )
    plain = _without_numbers(entries, {label.name for label in counts}, class_names)
    return require_meanings(counts, class_names, where, plain)


def require_meanings(
    counts: Counter[Label], class_names: Mapping[str, str], where: str, plain: Mapping[str, str]
) -> dict[Label, Meaning]:
    """`plain` has the names that stand for others."""
    meanings = {
        label: meaning
        for label in counts
        if (meaning := meaning_of_label(label._replace(name=plain.get(label.name, label.name)), class_names))
    }
    if unknown := {str(label): count for label, count in counts.most_common() if label not in meanings}:
        listed = format_list((f"'{name}' ({count:,})" for name, count in unknown.items()), _MOST_NAMES_SHOWN)
        answers = {**class_names, **dict.fromkeys([*unknown][:_MOST_NAMES_SHOWN], "MEANING")}
        raise UserError(
            f"{where} has classes whose meaning is not known: {listed}. Add --data.class_names "
            f"{shlex.quote(json.dumps(answers, ensure_ascii=False))}, where each MEANING is {CHOICES}."
        )
    return meanings


def _without_numbers(entries: Sequence[Entry], names: set[str], class_names: Mapping[str, str]) -> dict[str, str]:
    """For names such as ring-1 and ring-2, where the numbers count a picture's objects and are no classes."""
    numbered = {
        name: match
        for name in names
        if (match := _NUMBERED.fullmatch(name))
        and meaning_of(match[1], class_names)
        and not meaning_of(name, class_names)
    }
    if len({match[2] for match in numbered.values()}) < _FEWEST_NUMBERS:
        return {}
    for entry in entries:
        own = [shape.name for shape in entry.shapes if shape.name in numbered]
        if len(set(own)) < len(own):
            return {}
    return {name: match[1] for name, match in numbered.items()}

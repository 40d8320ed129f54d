"""What an object's attributes add to its class, as in `rbc` with `infected=true`."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from giemsa.class_names import means_infected
from giemsa.datamodules.fields.annotations.entries import Attributes
from giemsa.datamodules.fields.annotations.meanings import (
    IGNORED,
    INFECTED,
    UNINFECTED,
    Meaning,
    given_meaning,
    meaning_of,
    names_any_cell,
    only,
)
from giemsa.spelling import MISSING_MARKS, header_words, normalise_value

UNNAMED = "object"
_OF_THE_TOOL = re.compile(
    r"occluded|rotation|(track_|group_)?id|keyframe|outside|z_order|truncated|pose|iscrowd|source|colou?r|reviewed"
    r"|score|probability|annotator|reader"
)
_REMARK = re.compile(r"(name|note|comment|remark|description)s?")
_SUBTYPE = re.compile(r"(.*_)?(stage|species)")
_CLASS = re.compile(r"(.*_)?(class|label|category|type|status|state|infection|diagnosis)(_name)?")
_NOTHING = MISSING_MARKS | {"__undefined__"}


class Label(NamedTuple):
    """A class with its attributes. As text, it is what --data.class_names calls it."""

    name: str
    attributes: Attributes = ()

    def __str__(self) -> str:
        listed = ", ".join(f"{key}={value}" for key, value in self.attributes)
        return (self.name or UNNAMED) + (f" ({listed})" if listed else "")


def telling(name: str, attributes: Mapping[str, Any] | None) -> Attributes:
    """Those that may bear on the class of an object with this name."""
    return tuple(pair for pair in _flattened(attributes or {}) if _may_tell(name, *pair))


def split_off_class(attributes: Attributes) -> tuple[str, Attributes]:
    """For a tool without classes: the only value, or the first that is a known class; and the other attributes."""
    for key, value in attributes:
        is_answer = meaning_of(key, {}) and _answer_in(value) is not None
        is_known = meaning_of(value, {}) and not _SUBTYPE.fullmatch(header_words(key))
        if not is_answer and (is_known or len(attributes) == 1):
            return value, tuple(pair for pair in attributes if pair != (key, value) and _may_tell(value, *pair))
    return "", attributes


def _flattened(attributes: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each ticked box of a choice is a value."""
    for key, given in attributes.items():
        ticked = [option for option in given if given[option]] if isinstance(given, Mapping) else given
        for value in ticked if isinstance(ticked, list) else [ticked]:
            if value is not None:
                yield str(key).strip(), str(value).lower() if isinstance(value, bool) else str(value).strip()


@lru_cache(maxsize=10_000)
def _may_tell(name: str, key: str, value: str) -> bool:
    words, answer = header_words(key), _answer_in(value)
    if normalise_value(value) in _NOTHING or _OF_THE_TOOL.fullmatch(words):
        return False
    if (asked := meaning_of(key, {})) is not None:
        return answer is not False or asked in (Meaning(INFECTED), Meaning(UNINFECTED))
    said = meaning_of(value, {})
    if _SUBTYPE.fullmatch(words) or _CLASS.fullmatch(words) or (said and said.kind in (INFECTED, IGNORED)):
        return normalise_value(value) != "none"
    # Whatever sets one plain cell apart from another may be its infection, in words that are not known.
    is_measurement = answer is None and re.fullmatch(r"[-+\d.,e]+", value)
    return names_any_cell(name) and answer is not False and not (is_measurement or _REMARK.fullmatch(words))


def _answer_in(value: str) -> bool | None:
    return {"y": True, "n": False, "none": False}.get(normalise_value(value), means_infected(value))


def meaning_of_label(label: Label, class_names: Mapping[str, str]) -> Meaning | None:
    """None where a word is not known, or where the class and the attributes contradict each other."""
    if given := given_meaning(str(label), class_names):
        return given
    own, is_open = meaning_of(label.name, class_names), names_any_cell(label.name)
    if not label.attributes or not (own or is_open):
        return own
    # A tool fills in its first stage and species on every object, so these count for less.
    claims, subtypes = _read(label.attributes, class_names)
    known = [meaning for meaning in (own, *claims, *subtypes) if meaning]
    if any(meaning.kind == IGNORED for meaning in known):
        return Meaning(IGNORED)
    if None in claims:
        return None
    deciding = claims if is_open else [own, *claims]
    if not deciding:
        # A species may be that of the whole slide.
        deciding = [meaning if meaning and (meaning.stage or not meaning.species) else None for meaning in subtypes]
        deciding = [*filter(None, deciding)] or deciding or [own]
    if None in deciding or not (kind := only({meaning.kind for meaning in deciding if meaning})):
        return None
    if kind != INFECTED:
        return Meaning(kind)
    return Meaning(kind, only({one.stage for one in known} - {""}), only({one.species for one in known} - {""}))


def _read(attributes: Attributes, class_names: Mapping[str, str]) -> tuple[list[Meaning | None], list[Meaning | None]]:
    """What the attributes claim the object to be, and what they give as its stage or species."""
    claims: list[Meaning | None] = []
    subtypes: list[Meaning | None] = []
    for key, value in attributes:
        asked, answer = meaning_of(key, class_names), _answer_in(value)
        if asked and answer is not None:
            claims.append(asked if answer else Meaning(UNINFECTED) if asked.kind == INFECTED else None)
        elif _SUBTYPE.fullmatch(header_words(key)):
            subtypes.append(meaning_of(value, class_names))
        elif not names_any_cell(value) or len(attributes) == 1:
            claims.append(meaning_of(value, class_names))
    return claims, subtypes

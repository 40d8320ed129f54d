"""One short message for a mistake in the settings, in place of the parser's own."""

import difflib
import re
from collections.abc import Sequence

from giemsa.commands import presets
from giemsa.commands.options import about_stray_words
from giemsa.errors import UserError

_UNKNOWN = re.compile(
    r"[Uu]nrecognized arguments?: --([\w.-]+)"
    r"|(?:[Oo]ption|[Kk]ey) '([\w.-]+)'(?= is not (?:accepted|expected))"
    r"|does not accept option '([\w.-]+)'"
)
_NO_PRESET = re.compile(
    r"required: (model|data)|'(model|data)' is required|Expected an instantiatable class|Expected a non-abstract"
)
_NOISE = (
    "Subtypes",
    "Errors",
    "Given value type",
    "Does not validate against",
    "Given value: Namespace",
    "Given value: NestedArg",
    "Expected a <class 'NoneType'>",
    "Expected a path but",
)
_KEY = re.compile(r'Parser key "([\w.]+)":')
_EXPECTED = re.compile(r"Expected a (?:<class '(?:[\w.]+\.)?(\w+)'>|typing\.Literal\[(.*?)\])(?:\. Got value: (.*))?")
# A preset chooses the class of each of these groups, and with it their settings.
_GROUPS_OF_A_PRESET = ("data.", "model.", "explanations.")
_TYPES_IN_WORDS = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "str": "text",
    "list": "a list such as '[a, b]'",
    "Sequence": "a list such as '[a, b]'",
    "dict": "a mapping such as '{a: b}'",
}


def from_parser(message: str, known_settings: Sequence[str]) -> UserError:
    """jsonargparse's message in a sentence or two."""
    if _NO_PRESET.search(message):
        return presets.none_given()
    if unknown := _UNKNOWN.search(message):
        return UserError(_about_unknown(next(filter(None, unknown.groups())), known_settings))
    lines = _essential_lines(message)
    return UserError(_about_wrong_type(lines) or about_stray_words(message) or " ".join(lines)[:600])


def _about_unknown(name: str, known: Sequence[str]) -> str:
    by_spelling = {key.rpartition(".")[2]: key for key in known} | {key: key for key in known}
    matches = difflib.get_close_matches(name, by_spelling, n=1, cutoff=0.7)
    if not matches:
        return f"There is no setting '{name}'. See --help."
    closest = by_spelling[matches[0]]
    if closest.endswith(f".{name}") and closest.startswith(_GROUPS_OF_A_PRESET):
        return f"There is no setting '{name}' here. --{closest} goes with the presets that take it; see --help."
    return f"There is no setting '{name}'. Did you mean --{closest}?"


def _essential_lines(message: str) -> list[str]:
    lines = dict.fromkeys(line.strip(" -") for line in message.splitlines())
    return [line for line in lines if line and not line.startswith(_NOISE)]


def _about_wrong_type(lines: list[str]) -> str | None:
    """Where all that the parser has to say of the innermost setting is which plain types it expected."""
    keys = {place: key[1] for place, line in enumerate(lines) if (key := _KEY.fullmatch(line))}
    allowed: list[str] = []
    given: list[str] = []
    for line in lines[max(keys, default=len(lines)) + 1 :]:
        if line.startswith("Given value: "):
            given.append(line.removeprefix("Given value: "))
        elif (expected := _EXPECTED.fullmatch(line)) and (expected[2] or expected[1] in _TYPES_IN_WORDS):
            allowed += expected[2].replace("'", "").split(", ") if expected[2] else [_TYPES_IN_WORDS[expected[1]]]
            given += [expected[3]] if expected[3] else []
        else:
            return None
    if not (allowed and given):
        return None
    *others, last = dict.fromkeys(allowed)
    choices = f"{', '.join(others)} or {last}" if others else last
    return f"--{'.'.join(keys.values())} takes {choices}, not {given[0][:200]}."

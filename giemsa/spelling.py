"""Comparing what people type."""

import re
import unicodedata

# What programs and people write in a cell that has no value, as `normalise_value` leaves it.
MISSING_MARKS = frozenset({"", "na", "n/a", "nan", "null", "?", "-", "--", "#n/a", "#null!", "<na>"})
_UNKNOWN = re.compile(r"[?\-–]+|unk(nown)?|missing|n[/.][kd]|unlabell?ed|not (known|recorded|available)|inconnue?")


def normalise_value(text: str) -> str:
    """A value without the differences that nobody means: case, spacing, Unicode form and a closing full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold().replace("−", "-").removesuffix(".")


def means_unknown(text: str) -> bool:
    """Whether a patient's id or a label only says that there is none."""
    value = normalise_value(text)
    return value in MISSING_MARKS or bool(_UNKNOWN.fullmatch(value))


def patient_key(patient: str) -> str:
    """What stays of a patient's id when it is typed again or saved by a spreadsheet: `007`, `7` and `7.0` are one.

    So are the words of a name in any order, with or without their accents.
    """
    text = re.sub(r"^(\d+)[.,]0+$", r"\1", normalise_value(patient))
    if not text.isascii():
        text = re.sub("[\\u0300-\\u036f]", "", unicodedata.normalize("NFD", text))
    parts = re.findall(r"\d+|[^\d\s_\-.,/'#]+", text)
    if not any(map(str.isdigit, parts)) and max(map(len, parts), default=0) > 2:
        parts.sort()
    return "-".join(part.lstrip("0") or "0" for part in parts) or text


def normalise_name(name: str) -> str:
    """The name of a column or class, where it also does not matter what joins the words."""
    return re.sub(r"[\s_\-.]+", "_", normalise_value(name)).strip("_")

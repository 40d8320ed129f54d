"""Comparing what people type."""

import re
import unicodedata
from difflib import SequenceMatcher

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
    text = without_accents(re.sub(r"^(\d+)[.,]0+$", r"\1", normalise_value(patient)))
    parts = re.findall(r"\d+|[^\d\s_\-.,/'#]+", text)
    if not any(map(str.isdigit, parts)) and max(map(len, parts), default=0) > 2:
        parts.sort()
    return "-".join(part.lstrip("0") or "0" for part in parts) or text


def normalise_name(name: str) -> str:
    """The name of a column or class, where it also does not matter what joins the words."""
    return re.sub(r"[\s_\-.]+", "_", normalise_value(name)).strip("_")


def header_words(name: str) -> str:
    """A header's words in lower case, without accents, joined by underscores."""
    parted = re.sub(r"(?<=[a-z])(?=I[Dd]s?\b|N(o|r|umber|ame)\b)", "_", name)
    unaccented = "".join(sign for sign in unicodedata.normalize("NFKD", parted) if not unicodedata.combining(sign))
    return re.sub(r"[^\w#]+", "_", unaccented.casefold()).strip("_")


def without_accents(text: str) -> str:
    return text if text.isascii() else re.sub("[\\u0300-\\u036f]", "", unicodedata.normalize("NFD", text))


def looks_misspelled(name: str, other: str) -> bool:
    """Whether one letter parts two names. Grade 1 and grade 2, or type A and type B, are meant to differ so."""
    first, second = normalise_name(name), normalise_name(other)
    if abs(len(first) - len(second)) > 1 or any(
        re.search(r"[\d+]|_([a-z]|[iv]+)($|_)", key) for key in (first, second)
    ):
        return False
    shared = sum(block.size for block in SequenceMatcher(None, first, second).get_matching_blocks())
    return shared >= max(4, len(first) - 1, len(second) - 1)

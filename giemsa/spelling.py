"""Comparing what people type."""

import re
import unicodedata


def normalise_value(text: str) -> str:
    """A value without the differences that nobody means: case, spacing, Unicode form and a closing full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold().replace("−", "-").removesuffix(".")


def patient_key(patient: str) -> str:
    """What stays of a patient's id when it is typed again or saved by a spreadsheet: `007`, `7` and `7.0` are one."""
    text = re.sub(r"^(\d+)[.,]0+$", r"\1", normalise_value(patient))
    parts = re.findall(r"\d+|[^\d\s_\-./'#]+", text)
    return "-".join(part.lstrip("0") or "0" for part in parts) or text


def normalise_name(name: str) -> str:
    """The name of a column or class, where it also does not matter what joins the words."""
    return re.sub(r"[\s_\-.]+", "_", normalise_value(name)).strip("_")

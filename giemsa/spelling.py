"""Comparing what people type."""

import re
import unicodedata


def word(text: str) -> str:
    """A value without the differences that nobody means: case, spacing, Unicode form and a closing full stop."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold().replace("−", "-").removesuffix(".")


def plain(name: str) -> str:
    """The name of a column or class, where it also does not matter what joins the words."""
    return re.sub(r"[\s_\-.]+", "_", word(name)).strip("_")

"""Errors that the user can mend, and the lists in their messages."""

import difflib
from collections.abc import Iterable
from pathlib import Path


class UserError(Exception):
    """A problem with the input or the settings. Its message gives the cause and the fix."""


def format_list(items: Iterable[object], most: int = 5, separator: str = ", ") -> str:
    """List the first few items for a message, and count the rest."""
    names = [str(item) for item in items]
    rest = [f"and {len(names) - most:,} more"] if len(names) > most else []
    return separator.join(names[:most] + rest)


def similar_path(absent: Path) -> str:
    """A question that offers a path with a similar name, or nothing."""
    first_absent = next((path for path in reversed(absent.parents) if not path.exists()), absent)
    names = [path.name for path in first_absent.parent.glob("*")]
    close = difflib.get_close_matches(first_absent.name, names, n=1)
    return f" Did you mean {first_absent.with_name(close[0]) / absent.relative_to(first_absent)}?" if close else ""


def format_series(parts: Iterable[str]) -> str:
    """As in "a, b and c"."""
    *first, last = list(parts) or [""]
    return f"{', '.join(first)} and {last}" if first else last

"""Errors that the user can mend."""

from collections.abc import Iterable


class UserError(Exception):
    """A problem with the input or the settings. Its message gives the cause and the fix."""


def some(items: Iterable[object], most: int = 5, separator: str = ", ") -> str:
    """List the first few items for a message, and count the rest."""
    names = [str(item) for item in items]
    rest = [f"and {len(names) - most:,} more"] if len(names) > most else []
    return separator.join(names[:most] + rest)

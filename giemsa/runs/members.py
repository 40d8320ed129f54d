"""How many members an ensemble may have, and how messages name them. It imports no library."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from giemsa.errors import UserError

# All members are in memory at once.
MAX_MEMBERS = 20


def require_member_count(count: int) -> None:
    if not 2 <= count <= MAX_MEMBERS:
        raise UserError(f"An ensemble has 2 to {MAX_MEMBERS} members, not {count:,}.")


def member_names(labels: Sequence[str]) -> list[str]:
    return [f"Member {number} ({label})" for number, label in enumerate(labels, 1)]


@contextmanager
def naming(member: str) -> Iterator[None]:
    """Say which member an error is about."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{member}: {error}") from error

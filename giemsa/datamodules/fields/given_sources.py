"""The sources that the user gives: their names, and what the user says of each."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from giemsa.errors import UserError, format_list


def name_sources(paths: Sequence[Path]) -> list[str]:
    """Each one's last part, with its number if another has the same."""
    resolved, names = [path.resolve() for path in paths], [path.name for path in paths]
    for index, path in enumerate(resolved):
        if any(path.is_relative_to(other) for other in resolved[:index] + resolved[index + 1 :]):
            raise UserError(f"{paths[index]} is given twice, or lies within another source. Give each source once.")
    return [name if names.count(name) == 1 else f"{name} ({number})" for number, name in enumerate(names, 1)]


def by_source(said: Mapping[str | int, bool], paths: Sequence[Path]) -> dict[Path, bool]:
    """A key of --data.only_parasites_boxed is a source's name, its path, or the end of that path."""
    answers = {}
    for written, answer in said.items():
        given = Path(key := str(written)).expanduser()
        meant = [path for path, name in zip(paths, name_sources(paths), strict=True) if name == key]
        meant = meant or [path for path in paths if path.resolve() == given.resolve()]
        meant = meant or [path for path in paths if path.parts[-len(given.parts) :] == given.parts]
        if len(meant) != 1:
            raise UserError(
                f"--data.only_parasites_boxed speaks of '{key}', which is not one of the sources: "
                f"{format_list(name_sources(paths), 20)}."
            )
        answers[meant[0]] = answer
    return answers

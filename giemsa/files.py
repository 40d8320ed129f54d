"""Writing files so that a kill or a full disk never leaves half of one."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from giemsa.errors import UserError

# Called with the target and its new content, just before the one is replaced by the other.
Guard = Callable[[Path, Path], None]

# What a spreadsheet would run as a formula, and text that already looks escaped. Negative numbers are safe.
_NEEDS_ESCAPE = re.compile(r"^(?!-\d+(\.\d+)?$)(?='*[=+\-@\t\r])")
_ESCAPED = re.compile(r"^'(?='*[=+\-@\t\r])")
_TEXT_COLUMNS = {
    "id",
    "patient",
    "label",
    "source",
    "prediction",
    "split",
    "digest",
    "reason",
    "field",
    "review",
    "chosen",
    "picture",
    "stages",
    "known_result",
}


@contextmanager
def replacing(target: Path, guard: Guard | None = None) -> Iterator[Path]:
    """Yield a path beside `target`, which replaces it once it is whole and on disk."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.partial")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        if guard is not None:
            guard(target, partial)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str, guard: Guard | None = None) -> None:
    with replacing(path, guard) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, content: Any, guard: Guard | None = None) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n", guard)


def read_json(path: Path) -> Any:
    with _naming_damage(path):
        return json.loads(path.read_text(encoding="utf-8"))


def write_csv(path: Path, table: pd.DataFrame, guard: Guard | None = None) -> None:
    """Write a table whose text stays text in a spreadsheet: a would-be formula gets a leading apostrophe."""

    def escape(value: object) -> object:
        return _NEEDS_ESCAPE.sub("'", value) if isinstance(value, str) else value

    text_columns = table.select_dtypes(exclude=["number", "bool"]).columns
    safe = table.assign(**{name: table[name].map(escape) for name in text_columns}).rename(columns=escape)
    write_text(path, safe.to_csv(index=False, lineterminator="\n"), guard)


def read_csv(path: Path, skipped: Collection[str] = (), as_text: Collection[str] = ()) -> pd.DataFrame:
    """Read a table of `write_csv`. Ids and class names such as `007` or `NA` stay as they are."""
    with _naming_damage(path):
        names = [name for name in pd.read_csv(path, nrows=0).columns if _ESCAPED.sub("", name) not in skipped]
        texts = [name for name in names if name in _TEXT_COLUMNS or _ESCAPED.sub("", name) in as_text]
        table = pd.read_csv(
            path,
            usecols=names,
            dtype=dict.fromkeys(texts, str),
            keep_default_na=False,
            na_values={name: [""] for name in names if name not in texts},
        )
    for name in table.select_dtypes(exclude=["number", "bool"]).columns:
        table[name] = unescape_formulas(table[name])
    return table.rename(columns=lambda name: _ESCAPED.sub("", name))


def unescape_formulas(cells: pd.Series) -> pd.Series:
    return cells.str.replace(_ESCAPED, "", regex=True)


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UserError(f"{path} is damaged. Restore it from a copy, or run again in a new --run_dir.") from error

"""The record of what giemsa wrote into a folder, so that it never removes or replaces anything else."""

import json
from collections.abc import Set
from contextlib import suppress
from itertools import count
from pathlib import Path

from giemsa.runtime.checksums import checksum_of
from giemsa.runtime.console import say

EARLIER = "earlier"


class Ledger:
    """A line for each write, with the file's checksum. It is only appended to, so a kill cannot lose an entry."""

    def __init__(self, root: Path) -> None:
        self.root, self.path = root, root / ".giemsa-files"

    def before_replacing(self, target: Path, new_content: Path) -> None:
        """Enter the file that is about to become `target`, and rescue what is there unless it is ours."""
        checksum = checksum_of(new_content)
        if target.exists() and checksum_of(target) not in {checksum, *self._checksums().get(target, ())}:
            say(f"{target} is not as giemsa left it, so it is kept as {self.set_aside(target)}.")
        with self.path.open("a", encoding="utf-8") as lines:
            lines.write("\n" + json.dumps([target.relative_to(self.root).as_posix(), checksum]))

    def changed(self) -> list[Path]:
        """The files that giemsa wrote and someone has changed since."""
        return [path for path, ours in self._checksums().items() if path.is_file() and checksum_of(path) not in ours]

    def is_all_own(self, place: Path) -> bool:
        """Whether every file under `place`, other than a hidden one, is as giemsa wrote it."""
        ours = self._checksums()
        return all(checksum_of(path) in ours.get(path, ()) for path in place.rglob("[!.]*") if path.is_file())

    def remove_own(self, place: Path, spared: Set[Path] = frozenset()) -> None:
        """Remove our files under `place`. One that was changed is set aside, and any other stays."""
        for path, ours in self._checksums().items():
            if not (path.is_relative_to(place) and spared.isdisjoint((path, *path.parents)) and path.is_file()):
                continue
            if checksum_of(path) in ours:
                path.unlink()
            else:
                say(f"{path} was changed, so it is kept as {self.set_aside(path)}.")
            with suppress(OSError):  # It holds other files.
                path.parent.rmdir()

    def set_aside(self, path: Path) -> Path:
        folders = (self.root / (EARLIER if number == 1 else f"{EARLIER}-{number}") for number in count(1))
        kept = next(place for folder in folders if not (place := folder / path.relative_to(self.root)).exists())
        kept.parent.mkdir(parents=True, exist_ok=True)
        return path.rename(kept)

    def _checksums(self) -> dict[Path, set[str]]:
        checksums: dict[Path, set[str]] = {}
        for line in self.path.read_bytes().splitlines() if self.path.exists() else ():
            with suppress(ValueError, TypeError):  # A line that a kill cut short.
                name, checksum = json.loads(line)
                if not Path(name).is_absolute() and ".." not in Path(name).parts:
                    checksums.setdefault(self.root / name, set()).add(checksum)
        return checksums

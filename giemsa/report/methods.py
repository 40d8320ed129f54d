"""The methods paragraph of a run, with its numbered references."""

import platform
import re
import sys
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib import metadata, resources
from typing import NamedTuple, Self

import yaml

from giemsa.errors import format_series
from giemsa.files import read_json
from giemsa.runs.files import RunFiles

_CITATION = re.compile(r"\[@(\w+)\]")
_LIBRARY_TITLES = {
    "torch": "PyTorch",
    "lightning": "PyTorch Lightning",
    "sklearn": "scikit-learn",
    "imblearn": "imbalanced-learn",
    "xgboost": "XGBoost",
    "catboost": "CatBoost",
    "captum": "Captum",
    "scipy": "SciPy",
}


class Reference(NamedTuple):
    authors: list[str]
    title: str
    source: str
    year: int
    doi: str = ""

    def __str__(self) -> str:
        authors = ", ".join(self.authors).replace(", others", " et al.")
        return f"{authors} {self.title}. {self.source} ({self.year})." + (f" doi:{self.doi}" if self.doi else "")

    def to_bibtex(self, key: str) -> str:
        fields = {"author": " and ".join(name.replace(" ", ", ", 1) for name in self.authors)}
        fields |= {"title": f"{{{self.title}}}", "year": str(self.year), "doi": self.doi}
        if article := re.fullmatch(r"(.+) (\d+)(?:\((\d+)\))?, (\S+)", self.source):
            kind, places = "article", dict(zip(("journal", "volume", "number", "pages"), article.groups(), strict=True))
        elif chapter := re.fullmatch(r"(.+), (\d+-\d+)", self.source):
            kind, places = "inproceedings", {"booktitle": chapter[1], "pages": chapter[2]}
        else:
            kind, places = "misc", {"howpublished": self.source}
        lines = "".join(f"  {name} = {{{value}}},\n" for name, value in (fields | places).items() if value)
        return f"@{kind}{{{key},\n{lines}}}\n"


@cache
def known_references() -> dict[str, Reference]:
    entries = yaml.safe_load((resources.files(__package__) / "references.yaml").read_bytes())
    return {key: Reference(*entry) for key, entry in entries.items()}


@dataclass
class Methods:
    """What a run did, as methods.json keeps it. It names no patient and no path.

    Args:
        topics: A few sentences on each, in the order of the paragraph. `[@key]` cites an entry of references.yaml.
        versions: By the name that a library is imported under, as `installed_versions` gives them.
    """

    topics: dict[str, str]
    versions: dict[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, files: RunFiles) -> Self | None:
        """None for a run of format 1, or of a job that describes no methods."""
        return cls(**read_json(files.methods_record)) if files.methods_record.exists() else None

    def save(self, files: RunFiles) -> None:
        files.write(files.methods_record, asdict(self))
        numbered = (f"[{number}] {reference}" for number, reference in enumerate(self.references.values(), 1))
        files.write(files.methods_text, "\n".join([self.text, "", *numbered, ""]))
        files.write(files.references, "\n".join(entry.to_bibtex(key) for key, entry in self.references.items()))

    @property
    def references(self) -> dict[str, Reference]:
        """In the order in which they are first cited."""
        known = known_references()
        return {key: known[key] for key in _CITATION.findall(self._with_keys) if key in known}

    @property
    def text(self) -> str:
        numbers = {key: f"[{number}]" for number, key in enumerate(self.references, 1)}
        return _CITATION.sub(lambda found: numbers.get(found[1], found[0]), self._with_keys).replace("\n ", "\n")

    @property
    def _with_keys(self) -> str:
        libraries = [
            f"{_LIBRARY_TITLES.get(name, name)} {version}" + (f" [@{name}]" if name in known_references() else "")
            for name, version in self.versions.items()
        ]
        software = f"The software was {format_series(libraries)}." if libraries else ""
        return " ".join(filter(None, [*self.topics.values(), software]))


def installed_versions(*libraries: str) -> dict[str, str]:
    """Of giemsa, Python and these. A module that is loaded knows its own best, whatever has been installed since."""
    versions = {"giemsa": _version_of("giemsa"), "Python": platform.python_version()}
    return versions | {name: _version_of(name) for name in libraries}


def _version_of(name: str) -> str:
    if loaded := getattr(sys.modules.get(name), "__version__", None):
        return str(loaded)
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        # It is installed under another name, as xgboost-cpu is. This look-up is slow, so it comes last.
        others = metadata.packages_distributions().get(name)
        return metadata.version(others[0]) if others else "(version unknown)"

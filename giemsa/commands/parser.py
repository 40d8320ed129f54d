"""LightningCLI's parser, with one short message in place of pages of usage."""

import difflib
import inspect
import pkgutil
import re
from collections.abc import Mapping
from types import NoneType
from typing import Any, NoReturn, get_args

from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser

from giemsa.callbacks import Explanations
from giemsa.commands import presets
from giemsa.commands.options import about_stray_words
from giemsa.datamodules.base import SampleDataModule
from giemsa.errors import UserError
from giemsa.lightning_modules.base import Model

_UNKNOWN = re.compile(
    r"[Uu]nrecognized arguments?: --([\w.-]+)"
    r"|(?:[Oo]ption|[Kk]ey) '([\w.]+)'(?= is not (?:accepted|expected))"
    r"|does not accept option '([\w.]+)'"
)
_NO_PRESET = re.compile(
    r"required: (model|data)|'(model|data)' is required|Expected an instantiatable class|Expected a non-abstract"
)
_NOISE = (
    "Subtypes",
    "Errors",
    "Given value type",
    "Does not validate against",
    "Given value: Namespace",
    "Expected a <class 'NoneType'>",
)


class Parser(LightningArgumentParser):
    # Defaults that must not pass for the user's choice when the config is read again.
    not_dumped: tuple[str, ...] = ()

    def dump(self, cfg: Namespace, *args: Any, **kwargs: Any) -> str:
        cfg = cfg.clone()
        for name in self.not_dumped:
            cfg.pop(name)
        return super().dump(cfg, *args, **kwargs)

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.exit_on_error:
            super().error(message, ex)
        if _NO_PRESET.search(message):
            raise presets.none_given()
        if unknown := _UNKNOWN.search(message):
            raise UserError(self._about_unknown(next(filter(None, unknown.groups()))))
        if stray := about_stray_words(message):
            raise UserError(stray)
        lines = dict.fromkeys(line.strip(" -") for line in message.splitlines())
        raise UserError(" ".join(line for line in lines if line and not line.startswith(_NOISE))[:600])

    def _about_unknown(self, name: str) -> str:
        known = [action.dest for action in self._actions]
        for group, base in (("data", SampleDataModule), ("model", Model), ("explanations", Explanations)):
            known += [f"{group}.{setting}" for setting in _settings_of(base)]
        by_spelling = {key.rpartition(".")[2]: key for key in known} | {key: key for key in known}
        close = [by_spelling[match] for match in difflib.get_close_matches(name, by_spelling, n=1, cutoff=0.7)]
        if close and close[0].endswith(f".{name}") and close[0].startswith(("data.", "model.", "explanations.")):
            return f"There is no setting '{name}' here. --{close[0]} goes with the presets that take it; see --help."
        return f"There is no setting '{name}'. " + (f"Did you mean --{close[0]}?" if close else "See --help.")


def refuse_misplaced_nulls(config: Namespace, classes: Mapping[str, type]) -> None:
    """The parser takes null for any setting. `classes` holds those of the groups that do not name their own."""
    for group, settings in vars(config).items():
        if not isinstance(settings, Namespace):
            continue
        kind = classes.get(group) or pkgutil.resolve_name(settings.class_path)
        for name, value in vars(settings if group in classes else settings.get("init_args", Namespace())).items():
            if value is None and not _takes_null(kind, name):
                raise UserError(f"--{group}.{name} cannot be null. Give it a value, or leave it out.")


def _takes_null(kind: type, name: str) -> bool:
    for parent in inspect.getmro(kind) if isinstance(kind, type) else ():
        if parameter := inspect.signature(parent.__init__).parameters.get(name):  # type: ignore[misc]
            is_untyped = parameter.annotation in (Any, parameter.empty) or isinstance(parameter.annotation, str)
            return parameter.default is None or is_untyped or NoneType in get_args(parameter.annotation)
    return True


def _settings_of(base: type[object]) -> list[str]:
    own = list(inspect.signature(base).parameters)
    return own + [name for subclass in base.__subclasses__() for name in _settings_of(subclass)]

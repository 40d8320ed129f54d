"""LightningCLI's parser, with one short message in place of pages of usage."""

import inspect
import pkgutil
from collections.abc import Mapping
from types import NoneType
from typing import Any, NoReturn, get_args

from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser

from giemsa.commands import groups, mistakes
from giemsa.errors import UserError


class Parser(LightningArgumentParser):
    # Defaults that must not pass for the user's choice when the config is read again.
    not_dumped: tuple[str, ...] = ()

    def dump(self, cfg: Namespace, *args: Any, **kwargs: Any) -> str:
        cfg = cfg.clone()
        for name in self.not_dumped:
            cfg.pop(name)
        # Parsing has validated it.
        return super().dump(cfg, *args, **{**kwargs, "skip_validation": True})

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.exit_on_error:
            super().error(message, ex)
        bases = {group: pkgutil.resolve_name(path) for group, path in groups.WITH_CHOSEN_CLASS.items()}
        users = [f"{group}.{name}" for group, base in bases.items() for name in _users_settings(base)]
        raise mistakes.from_parser(message, users)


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


def _users_settings(base: type[object]) -> list[str]:
    own = [] if base.__module__.startswith("giemsa.") else list(inspect.signature(base).parameters)
    return own + [name for subclass in base.__subclasses__() for name in _users_settings(subclass)]

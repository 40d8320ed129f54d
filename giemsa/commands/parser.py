"""LightningCLI's parser, with one short message in place of pages of usage."""

import inspect
import pkgutil
import re
from collections.abc import Mapping
from types import NoneType
from typing import Any, NoReturn, get_args

from jsonargparse import Namespace
from lightning.pytorch.cli import LightningArgumentParser

from giemsa.callbacks import Explanations
from giemsa.commands import mistakes
from giemsa.datamodules.base import DataModule
from giemsa.errors import UserError
from giemsa.lightning_modules.base import Model

_BASE_CLASSES = {"data": DataModule, "model": Model, "explanations": Explanations}
# Not `--trainer.logger.help`, or the `--trainer.callbacks+` that appends.
_PLAIN_FLAG = re.compile(r"\w+(\.(?!help$)\w+)?")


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
        fixed = [flag.removeprefix("--") for action in self._actions for flag in action.option_strings]
        chosen = [f"{group}.{name}" for group, base in _BASE_CLASSES.items() for name in _settings_of_any(base)]
        raise mistakes.from_parser(message, [*filter(_PLAIN_FLAG.fullmatch, fixed), *chosen])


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


def _settings_of_any(base: type[object]) -> list[str]:
    """The arguments of the class and of its subclasses, the user's own among them."""
    parameters = inspect.signature(base).parameters.values()
    own = [one.name for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    return own + [name for subclass in base.__subclasses__() for name in _settings_of_any(subclass)]

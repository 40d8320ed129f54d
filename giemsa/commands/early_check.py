"""Finds the usual mistakes in a command line before the libraries load, which takes seconds.

It refuses only what LightningCLI or the run is sure to refuse, and in the same words. In doubt it says nothing.
"""

import pickle
import re
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any, get_args

import yaml
from jsonargparse import ArgumentError, ArgumentParser, get_loader

from giemsa.commands import groups, mistakes, presets, signatures
from giemsa.commands.options import Options
from giemsa.paths import require_checkpoint, require_data

_NAME = re.compile(r"([a-z][\w-]*(?:\.[\w-]+)*)(\+?)")
_FLAG_OR_VALUE = re.compile(r"--[\w.+-]+(=.*)?|(?!-).*|-[\d.]+", re.DOTALL)
_TRAINING_COMMANDS = ("fit", "check")


class _InDoubt(Exception):
    """The command line uses a form that only LightningCLI can judge."""


@dataclass
class _Given:
    """A setting as it was last given. `is_whole` is false for an append, and for one key of a mapping."""

    name: str
    value: Any
    is_flag: bool
    is_whole: bool


class _Settings:
    """What the configs and flags set, in their order."""

    def __init__(self, classes: dict[str, str | None]) -> None:
        # None stands for a class whose source cannot be read.
        self.classes: dict[str, str | None] = {**groups.WITH_FIXED_CLASS, **classes}
        self.given: dict[str, dict[str, _Given]] = {group: {} for group in groups.TOP_LEVEL}

    def assign(self, key: object, value: Any, is_flag: bool) -> None:
        if not (match := _NAME.fullmatch(str(key))):
            raise _InDoubt
        group, _, name = match[1].partition(".")
        if group in groups.PARSER_OPTIONS or (group not in groups.TOP_LEVEL and _shortens(group, groups.TOP_LEVEL)):
            raise _InDoubt
        if group not in groups.TOP_LEVEL:
            raise mistakes.unknown_setting(_first_leaf(match[1], value))
        has_chosen_class = group in groups.WITH_CHOSEN_CLASS
        if has_chosen_class:
            name = re.sub(r"^init_args(\.|$)", "", name)
        setting = name.partition(".")[0]
        content = _loaded(value) if is_flag and not name else value
        if not name and isinstance(content, dict):
            for inner in sorted(content, key=lambda inner: inner != "class_path"):
                self.assign(f"{match[1]}.{inner}", content[inner], is_flag=False)
        elif has_chosen_class and setting in ("", "class_path", "dict_kwargs", "prior_init_args"):
            self._choose(group, groups.own_class(group, value) if setting in ("", "class_path") else None)
        elif name:
            self.given[group][setting] = _Given(name, value, is_flag, is_whole=name == setting and not match[2])

    def _choose(self, group: str, class_path: str | None) -> None:
        if class_path != self.classes.get(group):
            # The parser drops the settings that the new class does not take.
            self.given[group].clear()
        self.classes[group] = class_path


def refuse_mistakes(options: Options) -> None:
    if options.command == "compare":
        return
    configs = [_read_config(path) for config in options.config for path in presets.resolve(config)]
    if options.asks_for_help or not all(isinstance(config, dict) for config in configs):
        return
    named = [config["ckpt_path"] for config in configs if config.get("ckpt_path")]
    paths = options.ckpt_path or (_as_list(named[-1]) if named else [])
    checkpoints = [Path(str(path)).expanduser() for path in paths]
    for checkpoint in checkpoints:
        require_checkpoint(checkpoint)
    if not checkpoints and options.command not in _TRAINING_COMMANDS:
        raise mistakes.no_checkpoint(options.command)
    with suppress(_InDoubt):
        if options.command == "diagnose":
            settings, configs = _Settings({}), [presets.read(presets.DIAGNOSIS), *configs]
        else:
            settings = _Settings(_classes_in(checkpoints))
        for config in configs:
            for key, value in config.items():
                settings.assign(key, value, is_flag=False)
        for key, value in _pairs(options.flags):
            settings.assign(key, value, is_flag=True)
        for group, class_path in settings.classes.items():
            if class_path and settings.given[group] and (parameters := signatures.parameters_of(class_path)):
                _check_group(group, settings.given[group], parameters)
        if "model" not in settings.classes:
            raise presets.none_given()
        if settings.classes.get("data") and options.command != "validate":
            _check_data_path(settings.given["data"])


def _check_group(group: str, settings: dict[str, _Given], parameters: dict[str, signatures.Source]) -> None:
    for name, given in settings.items():
        if name in parameters:
            if given.is_whole and (kind := signatures.plain_type(parameters[name])):
                _check_value(group, given, kind)
        elif not given.is_flag or group in groups.WITH_CHOSEN_CLASS:
            raise mistakes.unknown_setting(_first_leaf(given.name, given.value))
        elif not _shortens(name, parameters):
            raise mistakes.unknown_setting(f"{group}.{given.name}")


def _check_value(group: str, given: _Given, kind: Any) -> None:
    """jsonargparse judges the value, with a parser of this one setting."""
    content = _loaded(given.value) if isinstance(given.value, str) else given.value
    if content is None or "class_path" in str(content):
        return
    # In the place of a dataclass, text could name a file or a class.
    if _holds_dataclass(kind) and not all(isinstance(item, dict) for item in _as_list(content)):
        return
    key, parser = f"{group}.{given.name}", ArgumentParser(exit_on_error=False)
    parser.add_argument(f"--{key}", type=kind)
    try:
        if given.is_flag:
            parser.parse_args([f"--{key}={given.value}"])
        else:
            parser.parse_object({key: given.value})
    except ArgumentError as error:
        if mistake := mistakes.recognised(str(error)):
            raise mistake from error


def _check_data_path(settings: dict[str, _Given]) -> None:
    path, own_split = settings.get("path"), settings.get("own_split")
    if path is not None and path.is_whole and isinstance(path.value, str) and isinstance(_loaded(path.value), str):
        is_the_runs_own = own_split is not None and _loaded(str(own_split.value)) is True
        require_data(Path(path.value).expanduser().absolute(), is_the_runs_own)


def _pairs(flags: list[str]) -> list[tuple[str, str]]:
    pairs, stray, words = [], [], iter(flags)
    if not all(map(_FLAG_OR_VALUE.fullmatch, flags)):
        raise _InDoubt
    for word in words:
        if not word.startswith("--"):
            stray.append(word)
            continue
        name, equals, value = word.removeprefix("--").partition("=")
        if not equals and (value := next(words, "--")).startswith("--"):
            if not _shortens(name.partition(".")[0], groups.TOP_LEVEL):
                raise mistakes.unknown_setting(name)
            raise _InDoubt
        pairs.append((name, value))
    if stray:
        raise mistakes.from_parser(f"Unrecognized arguments: {' '.join(stray)}")
    return pairs


def _classes_in(checkpoints: list[Path]) -> dict[str, str | None]:
    """The classes that the checkpoints' settings name."""
    configs, classes = [_config_of(path) for path in checkpoints], {}
    for group in groups.WITH_CHOSEN_CLASS if configs else ():
        named = {groups.own_class(group, (config.get(group) or {}).get("class_path")) for config in configs}
        classes[group] = named.pop() if len(named) == 1 else None
    return classes


class _Unread(dict[Any, Any]):
    """Stands for every tensor and class in a checkpoint, so that reading it imports nothing and runs nothing."""

    def __init__(self, *arguments: object) -> None: ...


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _Unread

    def persistent_load(self, pid: object) -> None:
        return None


def _config_of(checkpoint: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(checkpoint) as archive:
            (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(name) as file:
                return dict(_PlainUnpickler(file).load()["giemsa"]["config"])
    except Exception as error:  # Loading it will say what is wrong.
        raise _InDoubt from error


def _read_config(path: Path) -> Any:
    presets.read(path)
    return _loaded(path.read_text("utf-8", errors="replace"))


def _loaded(text: str) -> Any:
    """As jsonargparse reads it: `1e-3` is a number, and a date is text."""
    try:
        return get_loader("yaml")(text)
    except (yaml.YAMLError, ValueError):
        return text


def _first_leaf(name: str, value: Any) -> str:
    """The parser names an unknown mapping by a key in it, and passes over an empty one."""
    if not isinstance(value, dict):
        return name
    if not value:
        raise _InDoubt
    key, inner = next(iter(value.items()))
    return _first_leaf(f"{name}.{key}", inner)


def _shortens(word: str, names: Iterable[str]) -> bool:
    """argparse takes the start of a flag for the flag."""
    return any(name.startswith(word) for name in names)


def _holds_dataclass(kind: Any) -> bool:
    return is_dataclass(kind) or any(map(_holds_dataclass, get_args(kind)))


def _as_list(content: Any) -> list[Any]:
    return content if isinstance(content, list) else [content]

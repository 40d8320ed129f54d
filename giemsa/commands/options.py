"""Reading a command's main options. With a trainer, all but the configs and the checkpoint go to LightningCLI."""

import argparse
import ast
import glob
import json
import re
from contextlib import suppress
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any, NoReturn

from giemsa.commands import presets
from giemsa.commands.catalogue import COMMANDS
from giemsa.errors import UserError, format_list
from giemsa.paths import checkpoint_file, require_checkpoint, require_data
from giemsa.runs.members import require_member_count

# Flags that may replace --data.path, or change the advice for one that is missing.
_QUALIFIES_THE_DATA_PATH = re.compile(r"--data(\.init_args)?($|=|\.dict_kwargs|\.own_split)")


class Options(argparse.Namespace):
    """A command line. The command's own options are further attributes."""

    command: str
    config: list[str]
    ckpt_path: list[str]
    # What is left for LightningCLI.
    flags: list[str]

    def sets(self, *prefixes: str) -> bool:
        return any(flag.startswith(prefixes) for flag in self.flags)

    @property
    def asks_for_help(self) -> bool:
        return any(re.match(r"--(help_all$|print_config|[\w.]+\.help)", flag) for flag in self.flags)

    def values_of(self, *names: str) -> list[list[str]]:
        """For each use of one of these flags, the words up to the next flag."""
        words = [word for flag in self.flags for word in (flag.split("=", 1) if flag.startswith("--") else [flag])]
        starts = [place + 1 for place, word in enumerate(words) if word in names]
        return [list(takewhile(lambda word: not word.startswith("--"), words[start:])) for start in starts]

    def data_paths(self) -> list[list[str]]:
        return self.values_of("--data.path", "--data.init_args.path")

    def in_configs(self, name: str) -> list[Any]:
        """What the configs give for a top-level setting, in their order."""
        contents = [presets.read(presets.resolve(config)[-1]) for config in self.config]
        return [content[name] for content in contents if isinstance(content, dict) and content.get(name)]

    def checkpoint_paths(self) -> list[str]:
        """Those that the flags name, or else the last config that names any."""
        named = self.in_configs("ckpt_path")
        if named and isinstance(named[-1], list) and not self.ckpt_path:
            self.ckpt_path = list(map(str, named[-1]))
            _require_checkpoint_count(self)
        return self.ckpt_path or list(map(str, named[-1:]))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(about_stray_words(message) or f"{message}. See {self.prog} --help.")


def parse_options(name: str, flags: list[str]) -> Options:
    command, options = COMMANDS[name], Options(command=name, config=[], ckpt_path=[], flags=[])
    parser = _Parser(f"giemsa {name}", add_help=False, allow_abbrev=False)
    for option in command.options:
        if option.parsing:
            parser.add_argument(*option.names, **option.parsing)
    if command.has_trainer:
        options.flags = parser.parse_known_args(_with_nulls(flags), options)[1]
        options.ckpt_path = [path for path in options.ckpt_path if path != "null"]
    else:
        parser.parse_intermixed_args(flags, options)
    options.ckpt_path = [path for pattern in options.ckpt_path for path in _matching(pattern)]
    _require_checkpoint_count(options)
    return options


def require_paths(options: Options) -> None:
    """Name a missing config, checkpoint or data path at once. The run would, but only after the imports."""
    for checkpoint in options.checkpoint_paths():
        require_checkpoint(checkpoint_file(checkpoint))
    if options.asks_for_help or any(map(_QUALIFIES_THE_DATA_PATH.match, options.flags)):
        return
    match options.data_paths():
        # Several words are a path without quotes, which the parser explains.
        case [*_, [path]] if path != "null":
            require_data(Path(path).expanduser().absolute())


def _with_nulls(flags: list[str]) -> list[str]:
    """A W&B sweep writes its values as Python does, and YAML would read None as text."""
    converted = []
    for previous, flag in pairwise(["", *flags]):
        name, equals, value = flag.partition("=") if flag.startswith("--") else (previous, "", flag)
        if "None" in value and name != "--run_dir":
            with suppress(ValueError, SyntaxError, TypeError):
                if not isinstance(parsed := ast.literal_eval(value), str):
                    flag = (name + equals if equals else "") + json.dumps(parsed)
        converted.append(flag)
    return converted


def _require_checkpoint_count(options: Options) -> None:
    if len(set(options.ckpt_path)) < 2:
        options.ckpt_path = options.ckpt_path[:1]
    elif reason := COMMANDS[options.command].why_one_checkpoint:
        given = format_list(options.ckpt_path, 3)
        raise UserError(f"{options.command} takes one checkpoint, and --ckpt_path gives several ({given}). {reason}")
    else:
        require_member_count(len(options.ckpt_path))


def _matching(pattern: str) -> list[str]:
    """For a pattern that no shell has expanded."""
    path = Path(pattern).expanduser()
    return [pattern] if path.exists() else sorted(glob.glob(str(path))) or [pattern]  # noqa: PTH207 (it may be absolute)


def about_stray_words(message: str) -> str | None:
    """What to say if a parser's message is about words that follow no flag."""
    stray = re.search(r"[Uu]nrecognized arguments?: ([^-].*)", message)
    if stray is None:
        return None
    return f"'{stray[1]}' follows no flag. Put quotes around a path with spaces, or see --help for the flags."

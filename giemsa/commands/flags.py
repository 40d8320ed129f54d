"""The flags that go to LightningCLI, as other tools write them."""

import ast
import json
from contextlib import suppress
from itertools import pairwise

_NAMES_OF_THE_DATA = ("--data.path", "--data.init_args.path")


def with_nulls(flags: list[str]) -> list[str]:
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


def about_repeated_data(flags: list[str]) -> str | None:
    """What to say to someone who may expect several data sets to be joined."""
    words = [word for flag in flags for word in (flag.split("=", 1) if flag.startswith("--") else [flag])]
    paths = [value for name, value in pairwise(words) if name in _NAMES_OF_THE_DATA]
    if len(set(paths)) < 2:
        return None
    return f"--data.path is repeated, and only the last is used: {paths[-1]}. One manifest can list several folders."

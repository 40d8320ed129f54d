"""Reading the command line without LightningCLI."""

import argparse
import re
from typing import NoReturn

from giemsa.errors import UserError


class Arguments(argparse.ArgumentParser):
    """The parser of the commands that need no trainer."""

    def __init__(self, command: str) -> None:
        super().__init__(f"giemsa {command}", add_help=False, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UserError(about_stray_words(message) or f"{message}. See {self.prog} --help.")


def about_stray_words(message: str) -> str | None:
    """What to say if a parser's message is about words that follow no flag."""
    stray = re.search(r"[Uu]nrecognized arguments?: ([^-].*)", message)
    if stray is None:
        return None
    return f"'{stray[1]}' follows no flag. Put quotes around a path with spaces, or see --help for the flags."


def take(flags: list[str], *names: str) -> tuple[list[str], list[str]]:
    """The values of a flag, however often it is given, and the other flags. For what must be known before parsing."""
    values, others = [], []
    remaining = iter(flags)
    for flag in remaining:
        name, equals, value = flag.partition("=")
        if name not in names:
            others.append(flag)
            continue
        values.append(value if equals else next(remaining, ""))
        if not values[-1] or values[-1].startswith("--"):
            raise UserError(f"{name} needs a value.")
    return values, others

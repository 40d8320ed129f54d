"""Reading the command line without LightningCLI."""

import argparse
from typing import NoReturn

from giemsa.errors import UserError


class Arguments(argparse.ArgumentParser):
    """The parser of the commands that need no trainer."""

    def __init__(self, command: str) -> None:
        super().__init__(f"giemsa {command}", add_help=False, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")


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

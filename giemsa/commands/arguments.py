"""A plain parser for the commands that need no trainer."""

import argparse
from typing import NoReturn

from giemsa.errors import UserError


class Arguments(argparse.ArgumentParser):
    def __init__(self, command: str) -> None:
        super().__init__(f"giemsa {command}", add_help=False, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See {self.prog} --help.")

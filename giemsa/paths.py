"""Where files are, or that they are not there. Nothing here imports a library, so a command can ask at once."""

import os
from pathlib import Path

from giemsa.errors import UserError, similar_path

# The model for thin smears that comes with giemsa, and what `--ckpt_path` calls it.
SHIPPED, SHIPPED_MODEL = "shipped", Path(__file__).parent / "fields" / "thin.ckpt"


def checkpoint_file(name: str | os.PathLike[str]) -> Path:
    return SHIPPED_MODEL if name == SHIPPED else Path(name).expanduser()


def require_data(path: Path, is_the_runs_own: bool = False) -> None:
    if not path.exists():
        moved = " If the run's data has moved, give --data.path and --data.own_split true."
        raise UserError(f"The data is not there: {path}.{moved if is_the_runs_own else similar_path(path)}")


def require_checkpoint(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"There is no checkpoint at {path}. A run keeps its model in checkpoints/best.ckpt.")

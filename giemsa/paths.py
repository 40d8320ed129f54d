"""Refusing a path that is not there. Nothing here imports a library, so a command can ask before they load."""

from pathlib import Path

from giemsa.errors import UserError, similar_path


def require_data(path: Path, is_the_runs_own: bool = False) -> None:
    if not path.exists():
        moved = " If the run's data has moved, give --data.path and --data.own_split true."
        raise UserError(f"The data is not there: {path}.{moved if is_the_runs_own else similar_path(path)}")


def require_checkpoint(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"There is no checkpoint at {path}. A run keeps its model in checkpoints/best.ckpt.")

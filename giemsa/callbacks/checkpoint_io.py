"""How the trainer writes and reads its own checkpoints: whole, or not at all."""

from pathlib import Path
from typing import Any

from lightning.fabric.utilities.apply_func import move_data_to_device
from lightning.pytorch.plugins.io import TorchCheckpointIO, XLACheckpointIO

from giemsa import checkpoint as checkpoints
from giemsa.runs.files import RunFiles


class WholeFileIO(TorchCheckpointIO):
    """Lightning stages a checkpoint in TMPDIR, and moving it across file systems is not atomic."""

    def __init__(self, files: RunFiles) -> None:
        super().__init__()
        self.files = files

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        # A checkpoint under any other name was asked for by the user, and is theirs.
        guard = self.files.ledger.before_replacing if Path(path) == self.files.last else None
        checkpoints.save(move_data_to_device(checkpoint, "cpu"), Path(path), guard)

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        checkpoints.require_whole(Path(path))
        return super().load_checkpoint(path, "cpu", weights_only)  # type: ignore[arg-type]


class WholeFileXlaIO(WholeFileIO, XLACheckpointIO):
    """The XLA strategies accept only their own kind."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        from torch_xla import runtime

        # Lightning's own launcher calls this on every rank, with one path.
        if runtime.world_size() == 1 or runtime.global_ordinal() == 0:
            super().save_checkpoint(checkpoint, path)

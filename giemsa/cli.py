"""The `giemsa` command. Heavy imports wait until a command needs them."""

import gc
import importlib
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from giemsa.commands.catalogue import COMMANDS, help_for
from giemsa.commands.options import parse_options, require_paths
from giemsa.errors import UserError
from giemsa.runs import slurm
from giemsa.runtime.signals import Interrupted, handle_stop_signals, stop_now

# Advice from the libraries that does not apply to how giemsa uses them.
_NEEDLESS_WARNINGS = (
    "LightningCLI's args parameter",
    "You're resuming from a checkpoint that ended before the epoch ended",
    "`LightningModule.configure_optimizers` returned `None`",
    "`training_step` returned `None`",
    "You defined a `validation_step` but have no `val_dataloader`",
    "The `srun` command is available",
    "It is recommended to use `self.log",
    "Using `DistributedSampler`",
    "You called `self.log",
    "GPU available but not used",
    r".*LeafSpec",
    "The number of training batches",
    r"Checkpoint directory .* exists and is not empty",
)
# Mistakes in the settings that Lightning finds only while it runs, and raises as plain errors.
_LIGHTNINGS_COMPLAINTS = ("Early stopping conditioned on metric", "`val_check_interval`")


def main(args: Sequence[str] | None = None) -> None:
    """Run one command. An error that the user can mend ends it with one message and exit status 1."""
    command, *flags = list(sys.argv[1:] if args is None else args) or ["--help"]
    restore_handlers = handle_stop_signals(stop_now)
    try:
        if (text := help_for(command, flags)) is not None:
            print(text)
            return
        options = parse_options(command, flags)
        require_paths(options)
        with _quiet_libraries():
            with _without_collecting() if args is None else nullcontext():
                module = importlib.import_module(f"giemsa.commands.{COMMANDS[command].module}")
            module.run(options)
    except Interrupted as interruption:
        sys.exit(slurm.after_interruption(interruption.signal))
    except Exception as error:
        if (message := _mendable(error)) is None:
            raise
        print(f"giemsa: {message}", file=sys.stderr)
        sys.exit(1)
    finally:
        restore_handlers()


def _mendable(error: BaseException | None) -> str | None:
    """The message of the user's error behind this one; the config parser wraps what constructors raise."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}{f': {error.filename}' if error.filename else ''}."
    # By name, since Lightning may not have been imported.
    if type(error).__name__ == "MisconfigurationException" or str(error).lstrip().startswith(_LIGHTNINGS_COMPLAINTS):
        return str(error).strip()
    while error is not None and not isinstance(error, UserError):
        error = error.__cause__
    return None if error is None else str(error)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """What the libraries make as they load lasts, so the garbage collector need not search it, now or at the exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def _quiet_libraries() -> Iterator[None]:
    def only_warnings(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    # Filters, since Lightning sets these loggers' levels as it is imported.
    for name in (
        "pytorch.utilities.rank_zero",
        "fabric.utilities.rank_zero",
        "fabric.utilities.seed",
        "fabric.utilities.distributed",
    ):
        logging.getLogger(f"lightning.{name}").filters = [only_warnings]
    with warnings.catch_warnings():
        for message in _NEEDLESS_WARNINGS:
            warnings.filterwarnings("ignore", message)
        yield

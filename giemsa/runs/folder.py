"""A run owns its folder: one live job at a time, and only for the same work."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace

import pandas as pd
from filelock import FileLock, Timeout

from giemsa.errors import UserError, format_list
from giemsa.files import read_csv, read_json, write_json
from giemsa.runs.files import RunFiles
from giemsa.runs.migration import migrate_identity, only_drawn_cells_differ
from giemsa.runs.settings import Settings, differences
from giemsa.runtime.cache import require_locking
from giemsa.runtime.console import say

FORMAT_VERSION = 3
# A killed job's loader processes hold its lock for up to five seconds more.
_LOCK_SECONDS = 7
_FINGERPRINTS = ("data", "split", "checkpoint", "runs")


@dataclass(frozen=True)
class RunState:
    """The content of run.json. `identity` is what a repeat of the command must match."""

    command: str
    identity: Settings = field(default_factory=dict)
    evaluated: bool = False
    finished: bool = False
    format_version: int = FORMAT_VERSION


class RunFolder:
    def __init__(self, files: RunFiles) -> None:
        self.files = files

    @property
    def state(self) -> RunState | None:
        """None unless a run has begun here."""
        if not self.files.state.exists():
            return None
        stored = read_json(self.files.state)
        try:
            if stored["format_version"] > FORMAT_VERSION:
                raise UserError(f"{self.files.root} was written by a newer giemsa. Upgrade giemsa to open it.")
            # In format 1, metrics.json marked the evaluation as done.
            return RunState(**{"evaluated": self.files.metrics.exists(), **stored})
        except (TypeError, KeyError) as error:
            raise UserError(f"{self.files.state} is damaged, or is not giemsa's. Give another --run_dir.") from error

    @property
    def finished(self) -> bool:
        return (state := self.state) is not None and state.finished

    @property
    def evaluated(self) -> bool:
        return (state := self.state) is not None and state.evaluated

    @contextmanager
    def held(self, command: str) -> Iterator[None]:
        """The lock dies with its process, so a killed job never blocks the folder."""
        self.require_usable(command)
        is_new, lock_file = not self.files.root.exists(), self.files.root / ".lock"
        try:
            self.files.root.mkdir(parents=True, exist_ok=True)
            lock = FileLock(lock_file).acquire(timeout=_LOCK_SECONDS)
        except Timeout as error:
            raise UserError(
                f"Another job is running in {self.files.root}. Wait for it, or give another --run_dir."
            ) from error
        except OSError as error:
            raise UserError(f"Cannot write to {self.files.root}: {error.strerror}. Give another --run_dir.") from error
        with lock:
            try:
                yield
            finally:
                # A command that was refused leaves no folder behind.
                if is_new and list(self.files.root.glob("*")) == [lock_file]:
                    with suppress(OSError):
                        lock_file.unlink()
                        self.files.root.rmdir()

    def require_usable(self, command: str) -> None:
        root, state = self.files.root, self.state
        require_locking(root, "give a --run_dir")
        if state and state.command != command:
            raise UserError(f"{root} holds the results of giemsa {state.command}. Give another --run_dir.")
        if not state and (present := self.files.existing()):
            names = format_list(path.name for path in present)
            raise UserError(f"{root} holds files that would be overwritten ({names}). Give another --run_dir.")

    def require_same(self, identity: Settings, samples: pd.DataFrame | None = None) -> None:
        # Until there is something to lose, a mistake can be put right in the same folder.
        state = self.state
        if state is None or not any(path.exists() for path in (self.files.last, self.files.best, self.files.report)):
            return
        before, now = (migrate_identity(settings, state.format_version) for settings in (state.identity, identity))
        is_earlier = state.format_version < FORMAT_VERSION and self.files.splits.exists()
        if samples is not None and is_earlier and only_drawn_cells_differ(read_csv(self.files.splits), samples):
            del before["data"], before["split"]
        # A fingerprint's value tells a reader nothing.
        changed = [
            f"{name} differs" if name in _FINGERPRINTS else text for name, text in differences(before, now).items()
        ]
        if changed:
            raise UserError(
                f"{self.files.root} holds another run: {format_list(changed, 4, '; ')}. "
                "Give a new --run_dir, or repeat that run's settings."
            )

    def begin(self, command: str, identity: Settings) -> None:
        write_json(self.files.state, asdict(RunState(command, identity, self.evaluated)))

    def begin_afresh(self, command: str, identity: Settings) -> None:
        """For a command that makes all of its files anew."""
        files, ledger = self.files, self.files.ledger
        if changed := [path for path in ledger.changed() if not files.is_for_editing(path)]:
            raise UserError(
                f"Running again would replace files that were changed since giemsa wrote them: {format_list(changed)}. "
                "Move or rename them, or give another --run_dir."
            )
        if not ledger.path.exists():
            # Format 1 kept no ledger, so there is no telling which of its results someone has edited.
            unknown = [path for path in files.existing() if path != files.state and not path.is_dir()]
            for path in [*unknown, *(path for path in [files.explanations] if path.exists())]:
                say(f"Kept from the earlier run: {ledger.set_aside(path)}")
        files.remove_results(and_training=True)
        write_json(files.state, asdict(RunState(command, identity)))

    def mark(self, **progress: bool) -> None:
        """Note how far the run has come. A Trainer that was started by hand has no run.json to note it in."""
        if (state := self.state) is not None:
            write_json(self.files.state, asdict(replace(state, **progress)))  # type: ignore[arg-type]

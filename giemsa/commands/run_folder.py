"""A run owns its folder: one live job at a time, and only for the same work."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from filelock import FileLock, Timeout

from giemsa.commands.stored_settings import differences
from giemsa.errors import UserError, some
from giemsa.files import write_json
from giemsa.run_files import RunFiles, json_if_there

FORMAT_VERSION = 1
# A killed job's loader processes hold its lock for up to five seconds more.
_LOCK_SECONDS = 7


class RunFolder:
    def __init__(self, files: RunFiles, command: str) -> None:
        self.files, self.command = files, command

    @property
    def state(self) -> dict[str, Any]:
        return json_if_there(self.files.state)

    @property
    def finished(self) -> bool:
        return bool(self.state.get("finished"))

    @contextmanager
    def held(self) -> Iterator[None]:
        """The lock dies with its process, so a killed job never blocks the folder."""
        self.require_usable()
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

    def require_usable(self) -> None:
        root, state = self.files.root, self.state
        if state.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
            raise UserError(f"{root} was written by a newer giemsa. Upgrade giemsa, or give another --run_dir.")
        if state and state["command"] != self.command:
            raise UserError(f"{root} holds the results of giemsa {state['command']}. Give another --run_dir.")
        if not state and (present := self.files.existing()):
            names = some(path.name for path in present)
            raise UserError(f"{root} holds files that would be overwritten ({names}). Give another --run_dir.")

    def require_same(self, identity: dict[str, Any]) -> None:
        # Until there is something to lose, a mistake can be put right in the same folder.
        if any(path.exists() for path in (self.files.last, self.files.best, self.files.report)):
            changed = differences(self.state["identity"], identity)
            # A fingerprint's value tells a reader nothing.
            changed = [
                f"{text.split()[0]} differs" if text.split()[0] in ("data", "split", "checkpoint", "runs") else text
                for text in changed
            ]
            if changed:
                raise UserError(
                    f"{self.files.root} holds another run: {some(changed, 4, '; ')}. "
                    "Give a new --run_dir, or repeat that run's settings."
                )

    def begin(self, identity: dict[str, Any], afresh: bool) -> None:
        for path in self.files.existing() if afresh else ():
            if path.is_dir():
                shutil.rmtree(path)
            elif path != self.files.state:
                path.unlink()
        state = {"format_version": FORMAT_VERSION, "command": self.command, "finished": False, "identity": identity}
        write_json(self.files.state, state)

    def finish(self) -> None:
        write_json(self.files.state, self.state | {"finished": not self.files.explanation_error.exists()})

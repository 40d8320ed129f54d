"""One attempt at a W&B run. A resumed run has several, which share an id and reach the server in order."""

import os
import secrets
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event, Thread
from typing import TYPE_CHECKING, Any, Literal

from giemsa.files import write_text
from giemsa.runtime.cache import key_of
from giemsa.runtime.console import say

if TYPE_CHECKING:
    from wandb import Artifact, Run

Mode = Literal["offline", "online", "disabled"]

# These would record the command line, the console, paths and the machine's name.
_DISCREET_SETTINGS = {
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
    "console": "off",
    "disable_git": True,
    "disable_code": True,
    "disable_job_creation": True,
    "save_code": False,
    "host": "giemsa",
    "program": "giemsa",
}
_TIMEOUTS_FOR_THE_UPLOAD = 6
# Marks an online attempt whose last upload did not end.
_UNSENT = "unsent"


@contextmanager
def never_failing() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        say(f"W&B failed ({type(error).__name__}: {error}). The run goes on, and its folder holds everything.")


def lowest_mode(*modes: object) -> Mode:
    """Any of them can hold a run back."""
    return "disabled" if "disabled" in modes else "offline" if {"offline", "dryrun"} & set(modes) else "online"


def choose_run_id(id_file: Path, asked: str | None) -> str:
    earlier = id_file.read_text() if id_file.exists() else None
    return asked or earlier or os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6)


@dataclass
class Destination:
    """Where a run is logged. `arguments` are those of `wandb.init`, with `id` and `dir` among them."""

    mode: Mode
    timeout: float
    id_file: Path
    arguments: dict[str, Any]


class Attempt:
    """Starts a W&B run without a prompt, ends it in bounded time, and says how to send what is left."""

    def __init__(self, destination: Destination, borrowed: Any = None) -> None:
        import wandb

        self._destination, self._mode = destination, destination.mode
        self.folder = Path(destination.arguments["dir"]).absolute() / "wandb"
        # A run that the user's program has opened is theirs to end.
        borrowed = borrowed or wandb.run
        self._is_borrowed = borrowed is not None
        self.run: Run = borrowed or self._start()

    def log_artifact(self, artifact: "Artifact", aliases: Sequence[str] = ("latest",)) -> None:
        """`Run.log_artifact` asks the server first. In an outage that blocks, and then loses the artifact."""
        if self._is_borrowed:
            self.run.log_artifact(artifact, aliases=list(aliases))
            return
        self._hide_paths(artifact)
        artifact.finalize()
        assert self.run._interface is not None
        self.run._interface.publish_artifact(self.run, artifact, aliases)

    def finish(self, succeeded: bool) -> None:
        if self._is_borrowed:
            return
        if self._mode == "online":
            self._finish_online(succeeded)
        else:
            self.run.finish(int(not succeeded))
        if unsent := [attempt.name for attempt in self._unsent()]:
            # The artifacts' paths are relative to this folder, and `wandb sync` would send its own path.
            sync = f"env WANDB_PROGRAM=giemsa wandb sync --include-online {shlex.join(unsent)}"
            aim = "W&B did not answer. To send the rest later" if self._mode == "online" else "To send this run to W&B"
            say(f"{aim}: (cd {shlex.quote(str(self.folder))} && {sync})")

    def _start(self) -> "Run":
        write_text(self._destination.id_file, self._destination.arguments["id"])
        self.folder.mkdir(parents=True, exist_ok=True)
        for name in ("WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_ARTIFACT_DIR"):
            os.environ[name] = str(self.folder / "staging")
        os.environ |= {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
        if self._mode == "online" and self._unsent():
            # The server would put the older rows after the newer, and show the older summary.
            say("W&B logs offline: an earlier part of this run has not been sent yet.")
        elif self._mode == "online":
            earlier = self._attempts()
            try:
                return self._init()
            except Exception as error:  # No key, no server and a refused key each raise their own.
                say(f"W&B logs offline: it has no key or no network ({type(error).__name__}).")
                _stop_service()
                for failed in set(self._attempts()) - set(earlier):
                    shutil.rmtree(failed, ignore_errors=True)
        self._mode = "offline"
        return self._init()

    def _init(self) -> "Run":
        import wandb
        from wandb.sdk.wandb_setup import singleton

        _stop_service()
        # Read from the user's working folder, before it changes.
        _ = singleton().settings
        if self._mode == "online" and not wandb.login(prompt=False, verify=False):
            raise PermissionError
        with chdir(self.folder):
            singleton().ensure_service()
        arguments, timeout = dict(self._destination.arguments), self._destination.timeout
        given = arguments.pop("settings", None) or {}
        settings = given.clone() if isinstance(given, wandb.Settings) else wandb.Settings(**given)
        settings.update_from_dict(
            _DISCREET_SETTINGS | {"silent": True, "use_dot_wandb": False, "init_timeout": timeout}
        )
        # Offline too: `wandb sync` then numbers an attempt's rows on from those of the one before.
        arguments = {"resume": "allow", **arguments, "mode": self._mode, "dir": self.folder.parent}
        run = wandb.init(**arguments, settings=settings)
        run.log_artifact = partial(self._filter_artifact, run.log_artifact)  # type: ignore[method-assign]
        return run

    def _filter_artifact(self, log_artifact: Any, artifact_or_path: Any, *args: Any, **kwargs: Any) -> "Artifact":
        """Takes the artifacts that W&B makes for every table, and the user's own."""
        import wandb

        if isinstance(artifact_or_path, wandb.Artifact):
            if artifact_or_path.type == "run_table":
                self.log_artifact(artifact_or_path)
                return artifact_or_path
            self._hide_paths(artifact_or_path)
        return log_artifact(artifact_or_path, *args, **kwargs)

    def _hide_paths(self, artifact: "Artifact") -> None:
        """A manifest is sent with the path of each file, so the files get relative names that say nothing."""
        for entry in artifact.manifest.entries.values():
            if entry.local_path is not None:
                source, neutral = Path(entry.local_path), Path("artifacts", key_of(entry.digest))
                (self.folder / neutral).parent.mkdir(exist_ok=True)
                if source.is_relative_to(self.folder / "staging"):
                    source.replace(self.folder / neutral)
                elif source != neutral and not (self.folder / neutral).exists():
                    shutil.copyfile(source, self.folder / neutral)
                entry.local_path = neutral.as_posix()

    def _finish_online(self, succeeded: bool) -> None:
        own, delivered = Path(self.run.settings.sync_dir), Event()

        def upload() -> None:
            with suppress(Exception):
                self.run.finish(int(not succeeded))
                delivered.set()

        (own / _UNSENT).touch()
        # W&B's own `finish_timeout` never starts while its service is retrying an earlier request.
        uploading = Thread(target=upload, daemon=True)
        uploading.start()
        # A job that is being stopped has little time left, and must still requeue itself.
        uploading.join(self._destination.timeout * (_TIMEOUTS_FOR_THE_UPLOAD if succeeded else 1))
        if delivered.is_set():
            (own / _UNSENT).replace(own / f"run-{self.run.id}.wandb.synced")
        else:
            _stop_service()

    def _attempts(self) -> list[Path]:
        logs = self.folder.glob(f"*run-*/run-{self._destination.arguments['id']}.wandb")
        return sorted(log.parent for log in logs if not log.parent.is_symlink())

    def _unsent(self) -> list[Path]:
        return [
            attempt
            for attempt in self._attempts()
            if (attempt.name.startswith("offline-") or (attempt / _UNSENT).exists())
            and not any(attempt.glob("*.wandb.synced"))
        ]


def _stop_service() -> None:
    """W&B's service keeps the folder and the environment that it started with, and the id of a failed start."""
    import wandb

    if "WANDB_SERVICE" in os.environ:
        with suppress(SystemExit):
            wandb.teardown(exit_code=1)
        os.environ.pop("WANDB_SERVICE", None)

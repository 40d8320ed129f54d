"""`giemsa test`, `predict` and `explain`: the commands that start from a checkpoint."""

from contextlib import nullcontext
from typing import Any

from giemsa.cache import key_of
from giemsa.checkpoint import Checkpoint, fingerprint_of
from giemsa.commands.arguments import take
from giemsa.commands.run_folder import RunFolder
from giemsa.commands.session import Session
from giemsa.commands.stored_settings import checkpoint_in, refuse_changes, settings_from, shared_and_private
from giemsa.console import say
from giemsa.datamodules.base import Purpose
from giemsa.errors import UserError
from giemsa.report.verdict import closing_lines
from giemsa.run_files import RunFiles


def run(command: str, flags: list[str]) -> None:
    session, checkpoint = open_session(command, flags)
    trainer, model, data = session.trainer, session.model, session.datamodule
    if command == "predict" and data.path is None:
        raise UserError("Give --data.path: the images or the table to call.")
    purpose: Purpose = "test" if command == "test" else "predict"
    files = RunFiles(session.run_dir)
    folder = RunFolder(files, command)
    with folder.held() if trainer.is_global_zero else nullcontext():
        data.load(model, purpose)
        session.check_explanations()
        if trainer.is_global_zero:
            identity = {
                "checkpoint": fingerprint_of(checkpoint),
                "data": data.fingerprint("id", "label", "digest", "split"),
            }
            folder.require_same(identity)
            folder.begin(identity, afresh=True)
            session.save_settings(files.config)
        if purpose == "test":
            trainer.test(model, datamodule=data, verbose=False)
        else:
            trainer.predict(model, datamodule=data, return_predictions=False)
        if trainer.is_global_zero:
            folder.finish()
            if files.best.exists():
                say(f"The recalibrated model: {files.best}")
            say("\n".join(["", *closing_lines(files)]))


def open_session(command: str, flags: list[str]) -> tuple[Session, Checkpoint]:
    checkpoint = checkpoint_in(flags)
    if checkpoint is None:
        if any(flag == "--help_all" or flag.endswith(".help") for flag in flags):
            Session(command, flags, {})
        raise UserError("Give --ckpt_path: the checkpoints/best.ckpt of a run.")
    stored = settings_from(checkpoint)
    base: dict[str, Any] = {
        **settings_from(checkpoint),
        "run_dir": f"runs/{command}-{key_of(flags, fingerprint_of(checkpoint))[:8]}",
    }
    if explanations := base.get("explanations"):
        arguments = explanations.setdefault("init_args", {})
        if command == "explain":
            arguments |= {"thorough": True, "samples": arguments.get("samples") or None}
        elif command == "predict":
            arguments["samples"] = 0
    if take(flags, "--data.local_patients")[0] and base["evaluation"]["threshold"] == 0.5:
        # Calibrated to a laboratory's low share of infected cells, 0.5 would miss many of them.
        base["evaluation"]["threshold"] = "balanced"
    session = Session(command, flags, base)
    fixed = ("model",) if session.datamodule.local_patients else ("model", "evaluation")
    refuse_changes(stored, session.settings, fixed)
    split_settings = ("folds", "fold", "split_by")
    before, after = (
        {"data": {name: settings["data"]["init_args"].get(name) for name in split_settings}}
        for settings in (stored, session.settings)
    )
    refuse_changes(before, after, ("data",))
    session.model.restore(checkpoint)
    if session.datamodule.local_patients:
        session.model.run_config, session.model.private_config = shared_and_private(session.settings)
    return session, checkpoint

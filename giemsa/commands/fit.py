"""`giemsa fit`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

from giemsa import cache
from giemsa.callbacks.context import hardware_of
from giemsa.checkpoint import Checkpoint, fingerprint_of
from giemsa.commands import presets
from giemsa.commands.arguments import take
from giemsa.commands.run_folder import RunFolder
from giemsa.commands.session import Session
from giemsa.commands.stored_settings import checkpoint_in, flat, refuse_changes, settings_from, shared_and_private
from giemsa.console import say
from giemsa.datamodules import ClinicalTable
from giemsa.errors import UserError
from giemsa.lightning_modules import ClinicalEnsembles, ImageClassifier
from giemsa.report.verdict import closing_lines
from giemsa.run_files import RunFiles

_TRAINER_SETTINGS_THAT_SHAPE_THE_MODEL = (
    "max_epochs",
    "max_steps",
    "limit_train_batches",
    "limit_val_batches",
    "check_val_every_n_epoch",
    "gradient_clip_val",
    "fast_dev_run",
)


def run(command: str, flags: list[str]) -> None:
    session, start = open_session(command, flags)
    trainer, files = session.trainer, RunFiles(session.run_dir)
    folder = RunFolder(files, "fit")
    with folder.held() if trainer.is_global_zero else nullcontext():
        # Before the ranks meet, so that decoding and downloads cannot time the others out.
        session.datamodule.load(session.model, "fit")
        identity = identity_of(session, start)
        folder.require_same(identity)
        if folder.finished:
            say("This run is finished, and is left as it is. For other explanations, use giemsa explain.")
        else:
            prepare_model(session)
            resuming = files.last.exists()
            if trainer.is_global_zero:
                folder.begin(identity, afresh=False)
                session.save_settings(files.config)
            describe(session, identity)
            if resuming:
                say(f"Resuming from {files.last}")
            trainer.fit(
                session.model,
                datamodule=session.datamodule,
                ckpt_path=files.last if resuming else None,
                weights_only=True,
            )
            if trainer.is_global_zero:
                folder.finish()
        if trainer.is_global_zero:
            say("\n".join(["", *closing_lines(files)]))


def open_session(command: str, flags: list[str]) -> tuple[Session, Checkpoint | None]:
    """The session, and the trained model that it starts from, if any."""
    start = checkpoint_in(flags)
    configs = take(flags, "--config", "-c")[0]
    if not configs and not any(
        flag.startswith(("--model", "--help", "--print_config", "--ckpt_path")) or ".help" in flag for flag in flags
    ):
        raise presets.none_given()
    stored = settings_from(start) if start else {}
    if start:
        stored["data"]["init_args"] |= {"folds": None, "fold": 0}
        stored["model"]["init_args"].pop("lr", None)
    run_dir = Path("runs", "-".join(Path(config).stem for config in configs) or "run")
    session = Session(command, flags, {**stored, "run_dir": str(run_dir)})
    session.model.run_config, session.model.private_config = shared_and_private(session.settings)
    if start:
        if not (
            isinstance(session.model, ImageClassifier) and session.config.finetuning.stages and session.datamodule.path
        ):
            raise UserError(
                "With fit, --ckpt_path fine-tunes an image model: add --config finetune and --data.path. "
                "To resume a run, repeat its command with the same --run_dir."
            )
        refuse_changes(stored, session.settings, ("model",), training=True)
        session.model.restore(start)
    return session, start


def prepare_model(session: Session) -> None:
    """Fetch the weights, and find the settings that cannot work on them."""
    model, data = session.model, session.datamodule
    if isinstance(model, ImageClassifier):
        if not session.config.finetuning.stages and session.trainer.max_epochs == -1 and session.trainer.max_steps < 0:
            raise UserError("Nothing says how long to train. Give finetuning.stages or --trainer.max_epochs.")
        torch.manual_seed(data.seed)
        model.build(len(data.classes), model.weights)
        session.config_init.finetuning.trained_modules(model)
    elif isinstance(model, ClinicalEnsembles) and isinstance(data, ClinicalTable):
        data.training_folds(model.cv_folds)
        if "catboost" in model.models:  # It can save its model only as a file.
            cache.require_writable(cache.cache_root())
    session.check_explanations()


def identity_of(session: Session, start: Checkpoint | None) -> dict[str, Any]:
    """What must stay the same for a run to be resumed."""
    settings, data = session.settings, session.datamodule
    identity = flat({name: settings[name] for name in ("seed_everything", "model", "finetuning", "evaluation")})
    identity |= {f"trainer.{name}": settings["trainer"][name] for name in _TRAINER_SETTINGS_THAT_SHAPE_THE_MODEL}
    del identity["finetuning.feature_cache"]  # It changes the speed only.
    if hasattr(data, "batch_size"):
        identity["global batch size"] = data.batch_size * session.trainer.accumulate_grad_batches
        identity["data.batch_size"] = data.batch_size
    return identity | {
        "classes": data.classes,
        "data": data.fingerprint("id", "patient", "label", "digest"),
        "split": data.fingerprint("split"),
        "checkpoint": fingerprint_of(start) if start else None,
    }


def describe(session: Session, identity: dict[str, Any]) -> None:
    data, trainer = session.datamodule, session.trainer
    counts = data.counts()
    say(
        f"{len(data.samples):,} {data.unit}s"
        + (f"; the positive class is “{data.classes[1]}”" * (len(data.classes) == 2))
    )
    say((counts if counts.iloc[:, 0].any() else counts.iloc[:, 1:]).to_string())
    for line in (*data.describe(), *data.notes, *data.caveats):
        say(line)
    if "global batch size" in identity:
        hardware = "" if session.command == "check" else f" on {hardware_of(trainer)}"
        say(f"{session.model.title}{hardware}; global batch size {identity['global batch size']}")

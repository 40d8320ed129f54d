"""`giemsa validate`, `test`, `predict` and `explain`: the commands that start from a checkpoint."""

from copy import copy

from giemsa import workflows
from giemsa.checkpoint import fingerprint_of, load
from giemsa.commands.closing import say_results
from giemsa.commands.options import Options
from giemsa.commands.session import Session, checkpoint_in
from giemsa.datamodules.ensemble import EnsembleData
from giemsa.errors import UserError
from giemsa.inputs import Purpose
from giemsa.jobs.base import AnyJob, create_job
from giemsa.lightning_modules.ensemble import Ensemble
from giemsa.paths import checkpoint_file
from giemsa.runs.members import member_names, naming
from giemsa.runs.settings import Settings, common_settings, refuse_changes, settings_from, shared_and_private
from giemsa.runtime.cache import key_of
from giemsa.runtime.console import say

_SPLIT_SETTINGS = ("folds", "fold", "split_by", "hold_out", "folds_by", "features")
_TRAINING_FLAGS = ("--optimizer", "--lr_scheduler", "--finetuning", "--checkpoints", "--model.loss")


def run(options: Options) -> None:
    if len(options.checkpoint_paths()) > 1:
        job, settings = _open_ensemble(options)
    else:
        session = open_session(options)
        job, settings = session.job, session.settings
    if options.command == "validate":
        scores = workflows.validate(job.trainer, job.model, job.data, settings)
        say("\n".join(f"{name:<21} {value:.4f}" for name, value in scores.items()))
        return
    if options.command == "predict" and job.data.path is None:
        raise UserError("Give --data.path: the images or the table to call.")
    purpose = Purpose.TEST if options.command == "test" else Purpose.PREDICT
    results = workflows.score(job, options.command, purpose, settings)
    if job.data.local_patients and job.files.best.exists():
        say(f"The recalibrated model: {job.files.best}")
    say_results(results, job.files)


def open_session(options: Options, ensemble_key: str | None = None) -> Session:
    """The session, with the checkpoint's settings under those of the command line, and its model restored."""
    checkpoint = checkpoint_in(options)
    if checkpoint is None:
        if options.asks_for_help:
            Session(options, {})
        raise UserError("Give --ckpt_path: the checkpoints/best.ckpt of a run.")
    if not options.asks_for_help and (flag := next(filter(options.sets, _TRAINING_FLAGS), None)):
        raise UserError(f"{flag} shapes the training, and has no effect on {options.command}. Give it to giemsa fit.")
    stored, base = settings_from(checkpoint), settings_from(checkpoint)
    if options.command == "validate":
        # As with every final score, so that a checkpoint gives the same everywhere.
        base["trainer"] = {"precision": "32-true"}
    else:
        # Its class may be the trainer's own, which the people who use the model lack.
        for settings in (stored, base):
            settings["model"].get("init_args", {}).pop("loss", None)
    key = key_of(options.config, options.flags, ensemble_key or fingerprint_of(checkpoint))
    base["run_dir"] = f"runs/{options.command}-{key[:8]}"
    if explanations := base.get("explanations"):
        arguments = explanations.setdefault("init_args", {})
        if options.command == "explain":
            arguments |= {"thorough": True, "samples": arguments.get("samples") or None}
        elif options.command == "predict" or ensemble_key:
            arguments["samples"] = 0
    if options.sets("--data.local_patients") and base["evaluation"]["threshold"] is None:
        # Calibrated to a laboratory's low share of infected cells, 0.5 would miss many of them.
        base["evaluation"]["threshold"] = "balanced"
    session = Session(options, base)
    recalibrates = bool(session.settings["data"]["init_args"].get("local_patients"))
    prevalences = [settings.get("evaluation", {}).get("prevalence") for settings in (stored, session.settings)]
    if options.command != "test" and prevalences[0] != prevalences[1]:
        raise UserError(f"--evaluation.prevalence has no effect on {options.command}. Give it to giemsa fit or test.")
    groups = ["model"] if recalibrates else ["model", "evaluation"]
    refuse_changes(stored, session.settings, groups, free=["prevalence"])
    refuse_changes(_split_settings(stored), _split_settings(session.settings), ["data"])
    session.model.restore(checkpoint)
    if recalibrates:
        session.model.run_config, session.model.private_config = shared_and_private(session.settings)
    return session


def _open_ensemble(options: Options) -> tuple[AnyJob, Settings]:
    """Each member opens as it would alone. The first lends its trainer, and the settings are those that all share."""
    paths, fingerprints, sessions = options.ckpt_path, [], []
    members = {name: copy(options) for name in member_names(paths)}
    for (name, member), path in zip(members.items(), paths, strict=True):
        member.ckpt_path = [path]
        with naming(name):
            fingerprints.append(fingerprint_of(load(checkpoint_file(path))))
    for name, member in members.items():
        with naming(name):
            sessions.append(open_session(member, key_of(fingerprints)))
    model = Ensemble([session.model for session in sessions], paths)
    say(model.title)
    data = EnsembleData([session.datamodule for session in sessions])
    settings = common_settings([session.settings for session in sessions])
    settings["ckpt_path"] = [session.settings["ckpt_path"] for session in sessions]
    model.run_config, model.private_config = shared_and_private(settings)
    return create_job(sessions[0].trainer, model, data), settings


def _split_settings(settings: Settings) -> Settings:
    return {"data": {name: settings["data"].get("init_args", {}).get(name) for name in _SPLIT_SETTINGS}}

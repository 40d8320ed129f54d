"""`giemsa fit`."""

import json
import pkgutil
from pathlib import Path

from giemsa import workflows
from giemsa.commands import presets
from giemsa.commands.closing import say_results
from giemsa.commands.options import Options
from giemsa.commands.session import Session, checkpoint_in
from giemsa.errors import UserError
from giemsa.runs.files import RunFiles
from giemsa.runs.settings import refuse_changes, settings_from, shared_and_private
from giemsa.runtime.console import say


def run(options: Options) -> None:
    session = open_session(options)
    say_results(workflows.fit(session.trainer, session.model, session.datamodule, session.settings), session.job.files)


def open_session(options: Options) -> Session:
    """The session, whose model is the trained one that it starts from, if any."""
    start = checkpoint_in(options)
    if not (options.config or start or options.sets("--model") or options.asks_for_help):
        raise presets.none_given()
    stored = settings_from(start) if start else {}
    if start:
        for name in ("folds", "fold", "folds_by", "hold_out"):
            stored["data"]["init_args"].pop(name, None)
        stored["model"]["init_args"].pop("lr", None)
    run_dir = Path("runs", "-".join(Path(config).stem for config in options.config) or "run")
    session = Session(options, {**stored, "run_dir": str(run_dir)})
    files = RunFiles(session.run_dir)
    if options.ckpt_path and Path(session.config.ckpt_path).resolve() == files.last.resolve():
        # This is how Lightning resumes.
        options.ckpt_path, options.config = [], options.config or [str(files.config)]
        return open_session(options)
    if start and session.model.gives_way_to(pkgutil.resolve_name(own_class := stored["model"]["class_path"])):
        # The change of class dropped the settings that only the trained one has.
        shared = session.settings["model"]["init_args"]
        own = {name: value for name, value in stored["model"]["init_args"].items() if name not in shared}
        options.flags = ["--model", json.dumps({"class_path": own_class, "init_args": own}), *options.flags]
        session = Session(options, {**stored, "run_dir": str(run_dir)})
    session.model.run_config, session.model.private_config = shared_and_private(session.settings)
    if start:
        if not (session.config.finetuning.stages and session.datamodule.path):
            raise UserError(
                "With fit, --ckpt_path fine-tunes an image model: add --config adapt or finetune, and --data.path. "
                "To resume a run, repeat its command with the same --run_dir."
            )
        refuse_changes(stored, session.settings, ["model"], free=session.model.training_settings)
        session.model.restore(start)
        if "optimizer_states" in start:
            say("This is a new run that starts from the checkpoint's weights. To resume, give that run's --run_dir.")
    return session

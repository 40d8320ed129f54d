"""`giemsa diagnose`."""

import yaml

from giemsa import workflows
from giemsa.checkpoint import fingerprint_of
from giemsa.commands import presets
from giemsa.commands.closing import say_results
from giemsa.commands.options import Options
from giemsa.commands.session import Session, checkpoint_in
from giemsa.errors import UserError
from giemsa.inputs import Purpose
from giemsa.paths import SHIPPED
from giemsa.runs.settings import shared_and_private
from giemsa.runtime.cache import key_of

_CORRECTIONS = "--data.corrections"


def run(options: Options) -> None:
    options.ckpt_path = options.checkpoint_paths() or [SHIPPED]
    checkpoint, base = checkpoint_in(options), yaml.safe_load(presets.DIAGNOSIS.read_text())
    assert checkpoint is not None
    key = key_of(options.config, _without_corrections(options.flags), fingerprint_of(checkpoint))
    if options.boxes:
        options.flags += ["--data.boxes", options.boxes]
    session = Session(options, {**base, "run_dir": f"runs/diagnose-{key[:8]}"})
    if session.settings["evaluation"] != base["evaluation"]:
        raise UserError("The checkpoint fixes the settings of --evaluation. Leave them out.")
    session.model.restore(checkpoint)
    session.model.run_config, session.model.private_config = shared_and_private(session.settings)
    job = session.job
    say_results(workflows.score(job, options.command, Purpose.PREDICT, session.settings), job.files)


def _without_corrections(flags: list[str]) -> list[str]:
    """A review belongs in the folder whose report it was made in."""
    pairs = zip(["", *flags], flags, strict=False)
    return [flag for before, flag in pairs if _CORRECTIONS not in (before, flag.partition("=")[0])]

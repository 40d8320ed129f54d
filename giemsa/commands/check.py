"""`giemsa check`: all of `fit` that can fail before training, on a machine without the job's devices."""

import shutil

from huggingface_hub.constants import HF_HUB_CACHE

from giemsa import cache
from giemsa.callbacks.feature_cache import Plan, Unavailable
from giemsa.commands.fit import describe, identity_of, open_session, prepare_model
from giemsa.commands.run_folder import RunFolder
from giemsa.commands.session import Session
from giemsa.console import say
from giemsa.errors import UserError
from giemsa.lightning_modules import ImageClassifier
from giemsa.lightning_modules.backbones import PRETRAINED
from giemsa.run_files import RunFiles

# best.ckpt, its copy for W&B, and last.ckpt with Adam's two moments, twice while it is replaced.
_COPIES_OF_THE_WEIGHTS = 8


def run(command: str, flags: list[str]) -> None:
    session, start = open_session(command, flags)
    folder = RunFolder(RunFiles(session.run_dir), "fit")
    folder.require_usable()
    if not cache.is_writable(session.run_dir):
        raise UserError(f"Cannot write to {session.run_dir}. Give another --run_dir.")
    nearest = cache.nearest_existing(session.run_dir)
    session.datamodule.load(session.model, "fit")
    identity = identity_of(session, start)
    folder.require_same(identity)
    prepare_model(session)
    describe(session, identity)
    needed = _COPIES_OF_THE_WEIGHTS * sum(tensor.nbytes for tensor in session.model.state_dict().values())
    if (free := shutil.disk_usage(nearest).free) < needed:
        raise UserError(f"The checkpoints need {needed / 1e9:.1f} GB, and {nearest} has {free / 1e9:.1f} GB free.")
    _check_feature_cache(session)
    state = "is finished" if folder.finished else "will resume" if folder.files.last.exists() else "will start"
    say(f"Ready: the run in {session.run_dir} {state}.")
    pretrained = isinstance(session.model, ImageClassifier) and session.model.weights == PRETRAINED
    weights = f" and the weights in {HF_HUB_CACHE}" if pretrained and start is None else ""
    say(f"It needs no network where it can read {cache.cache_root()}{weights}.")


def _check_feature_cache(session: Session) -> None:
    model, finetuning = session.model, session.config_init.finetuning
    if not (isinstance(model, ImageClassifier) and finetuning.stages and finetuning.feature_cache):
        return
    precision = "32-true" if str(session.config.trainer.precision).startswith("32") else "bf16-mixed"
    try:
        plan = Plan(model, session.datamodule, finetuning.trained_modules(model), precision)  # type: ignore[arg-type]
        size = sum(store.missing_bytes() for store in plan.stores_for(0).values())
    except Unavailable as reason:
        say(f"Feature cache: off, since {reason}.")
        return
    cache.require_room(size, "The feature cache")
    in_fp32 = "" if precision == "32-true" else " in mixed precision, and up to twice that in fp32"
    say(f"Feature cache: {size / 1e6:,.0f} MB to build{in_fp32}.")

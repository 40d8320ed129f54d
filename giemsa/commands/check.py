"""`giemsa check`: all of `fit` that can fail before training, on a machine without the job's devices."""

import shutil

from giemsa import workflows
from giemsa.commands.fit import open_session
from giemsa.commands.options import Options
from giemsa.errors import UserError
from giemsa.runs.folder import RunFolder
from giemsa.runtime import cache
from giemsa.runtime.console import say

# best.ckpt, its copy for W&B, and last.ckpt with Adam's two moments, twice while it is replaced.
_COPIES_OF_THE_WEIGHTS = 8


def run(options: Options) -> None:
    session = open_session(options)
    job, finetuning = session.job, session.config_init.finetuning
    folder = RunFolder(job.files)
    folder.require_usable("fit")
    if not cache.is_writable(session.run_dir):
        raise UserError(f"Cannot write to {session.run_dir}. Give another --run_dir.")
    workflows.load_for_training(job, session.settings)
    offline_needs = job.needs_offline()
    workflows.prepare_training(job)
    say("\n".join(workflows.describe_training(job)))
    needed = _COPIES_OF_THE_WEIGHTS * sum(tensor.nbytes for tensor in job.model.state_dict().values())
    nearest = cache.nearest_existing(session.run_dir)
    if (free := shutil.disk_usage(nearest).free) < needed:
        raise UserError(f"The checkpoints need {needed / 1e9:.1f} GB, and {nearest} has {free / 1e9:.1f} GB free.")
    if finetuning.stages and finetuning.feature_cache:
        precision = "32-true" if str(session.config.trainer.precision).startswith("32") else "bf16-mixed"
        for line in job.describe_cache(finetuning.trained_modules(job.model), precision):
            say(line)
    for line in job.preview():
        say(line)
    state = "is finished" if folder.finished else "will resume" if job.files.last.exists() else "will start"
    say(f"Ready: the run in {session.run_dir} {state}.")
    say(f"It needs no network where it can read {' and '.join([str(cache.cache_root()), *offline_needs])}.")

"""`giemsa compare`."""

import os
from pathlib import Path

from giemsa.commands.options import Options
from giemsa.evaluation.pooling import pooled_runs
from giemsa.report.comparison import write_comparison
from giemsa.runs.files import RunFiles
from giemsa.runs.folder import RunFolder
from giemsa.runtime.cache import key_of
from giemsa.runtime.console import say


def run(options: Options) -> None:
    runs = [Path(run).expanduser() for run in options.runs]
    models = pooled_runs(runs)
    identity = {"runs": key_of(sorted(str(run.resolve()) for run in runs))}
    files = RunFiles(Path(options.run_dir or f"runs/compare-{identity['runs'][:8]}").expanduser())
    folder = RunFolder(files)
    with folder.held("compare"):
        folder.require_same(identity)
        folder.begin_afresh("compare", identity)
        results = write_comparison(files, models)
        if "disabled" not in (options.mode, os.environ.get("WANDB_MODE")):
            # Imported late: it loads torch and Lightning, which nothing else here needs.
            from giemsa.callbacks import Wandb

            Wandb(options.mode, options.project, options.entity).publish(files, results)
        folder.mark(finished=True)
    verdict = results.verdict
    findings = [f"  {finding}" for finding in verdict.findings]
    say("\n".join(["", *verdict.caveats, verdict.headline, *findings, f"Report: {files.report}"]))

"""The end of every run: evaluate, explain, report, publish."""

import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from giemsa.evaluation.decision import DecisionSettings
from giemsa.explain.settings import ExplanationSettings
from giemsa.inputs import Purpose
from giemsa.jobs.base import AnyJob, Rows
from giemsa.jobs.methods import Procedure, Training
from giemsa.report.methods import Methods
from giemsa.report.page import render_report, save_tables
from giemsa.report.results import Results
from giemsa.runs.folder import RunFolder
from giemsa.runtime.console import say


@dataclass
class FinishingPlan:
    """The steps to take. Each of the trainer's callbacks adds its own, so their order does not matter."""

    decision: DecisionSettings = field(default_factory=DecisionSettings)
    training: Training = field(default_factory=Training)
    explanations: ExplanationSettings | None = None
    report: bool = False
    publishers: list[Callable[[Results], None]] = field(default_factory=list)


def finish_run(job: AnyJob, rows: Mapping[str, Rows] | None, purpose: Purpose, plan: FinishingPlan) -> Results:
    """Only the first rank calls this. `rows` is None for a run that was stopped after its evaluation."""
    files, procedure = job.files, Procedure(purpose, plan.decision, plan.training)
    if rows is not None:
        files.remove_results()
        job.evaluate(rows, purpose, plan.decision)
        if (methods := _describe_methods(job, procedure)) is not None:
            methods.save(files)
        RunFolder(files).mark(evaluated=True)
    files.ledger.remove_own(files.explanations)
    files.explanation_error.unlink(missing_ok=True)
    if plan.explanations is not None:
        _explain(job, plan.explanations)
    results = job.results()
    results.methods = _with_explanations(job, procedure)
    if files.explanation_error.exists():
        results.verdict.findings.append(
            "The explanations failed, so this report has none. The cause is in explanations/error.txt."
        )
    save_tables(files, results)
    if plan.report:
        files.write(files.report, render_report(results))
    for logger in job.trainer.loggers if results.scalars() else ():
        logger.log_metrics(results.scalars(), step=job.trainer.global_step)
    for publish in plan.publishers:
        publish(results)
    return results


def _describe_methods(job: AnyJob, procedure: Procedure) -> Methods | None:
    """A user's subclass may lack what the paragraph reads, which must not cost the run its results."""
    try:
        return job.describe_methods(procedure)
    except Exception as error:
        say(f"The methods paragraph could not be written ({type(error).__name__}: {error}).")
        return None


def _with_explanations(job: AnyJob, procedure: Procedure) -> Methods | None:
    """The rest stays as the evaluation left it: a later process may explain, with other libraries and hardware."""
    if (methods := Methods.load(job.files)) is not None and (now := _describe_methods(job, procedure)) is not None:
        methods.topics["explanations"] = now.topics.get("explanations", "")
        methods.versions = {name: methods.versions.get(name, version) for name, version in now.versions.items()}
        methods.save(job.files)
    return methods


def _explain(job: AnyJob, settings: ExplanationSettings) -> None:
    """Unless explaining is all that was asked for, its failure costs nothing else."""
    files = job.files
    try:
        job.explain(settings)
    except Exception as error:
        if settings.thorough:
            raise
        files.ledger.remove_own(files.explanations)
        files.write(files.explanation_error, traceback.format_exc())
        say(f"The explanations failed ({error}); see {files.explanation_error}. The same command tries them again.")

"""The report, as a step at the end of a run."""

from giemsa.callbacks.base import JobCallback
from giemsa.callbacks.evaluation import Evaluation
from giemsa.jobs.finishing import FinishingPlan


class Report(JobCallback):
    """Writes report.html from the job's results."""

    needs = Evaluation

    def add_step(self, plan: FinishingPlan) -> None:
        plan.report = True

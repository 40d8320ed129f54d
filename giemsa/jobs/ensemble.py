"""The job of an ensemble: each member's job makes its calls, and the first writes and shows the joined ones."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from typing import TypeVar

import pandas as pd
from torch import Tensor

from giemsa.batches import Outputs
from giemsa.datamodules.ensemble import EnsembleData
from giemsa.errors import UserError, format_list
from giemsa.evaluation.decision import Decision, DecisionSettings
from giemsa.evaluation.ensemble import AGREEING, SPREAD, join_predictions, joint_decision
from giemsa.evaluation.patients import healthy_false_positive_rates, per_patient
from giemsa.evaluation.predictions import called
from giemsa.evaluation.records import Summary
from giemsa.explain.settings import ExplanationSettings
from giemsa.inputs import Purpose
from giemsa.jobs.base import AnyJob, Job, Rows, create_job
from giemsa.jobs.ensemble_methods import describe_ensemble
from giemsa.jobs.methods import Procedure
from giemsa.lightning_modules.ensemble import Ensemble
from giemsa.report.methods import Methods
from giemsa.report.results import Results
from giemsa.report.wording import format_count
from giemsa.runs.members import naming

T = TypeVar("T")


class EnsembleJob(Job[Ensemble, EnsembleData]):
    @property
    def takes_prevalence(self) -> bool:
        return self._jobs[0].takes_prevalence

    def rows(self, samples: Tensor, outputs: Outputs) -> dict[str, Rows]:
        return {
            f"{index}/{name}": rows
            for index, job in enumerate(self._jobs)
            for name, rows in job.rows(samples, _of_member(outputs, index)).items()
        }

    def evaluate(self, rows: Mapping[str, Rows], purpose: Purpose, settings: DecisionSettings) -> None:
        model, tables, summaries = self.model, [], []
        for index, (name, job) in enumerate(zip(model.members, self._jobs, strict=True)):
            with naming(name):
                table, summary = job.call_as_member(_of_member(rows, index), purpose)
            tables.append(table)
            summaries.append(summary)
        decision = joint_decision([member.decision for member in model.members.values()])
        predictions = join_predictions(tables, model.classes, decision)
        summary = self._join_summaries(summaries, decision, predictions)
        summary["prevalence"] = settings.prevalence
        self._jobs[0].write_calls(predictions, summary, purpose)

    def results(self) -> Results:
        results = self._jobs[0].results()
        if len(calls := called(results.predictions)):
            split = int((calls[AGREEING] < len(self._jobs)).sum())
            results.verdict.findings.append(
                f"The {len(self._jobs)} members disagree on {split:,} of {format_count(len(calls), 'call')}. Their "
                f"probabilities for the call lie {calls[SPREAD].median():.3f} apart in the median, and "
                f"{calls[SPREAD].max():.3f} at most."
            )
        return results

    def describe_methods(self, procedure: Procedure) -> Methods | None:
        return describe_ensemble(self._jobs, procedure)

    def check_explanations(self, settings: ExplanationSettings) -> None:
        raise UserError("An ensemble has no explanations. Leave them out, and run giemsa explain on each member.")

    @cached_property
    def _jobs(self) -> list[AnyJob]:
        pairs = zip(self.model.members.values(), self.data.members, strict=True)
        return [create_job(self.trainer, model, data) for model, data in pairs]

    def _join_summaries(self, summaries: list[Summary], decision: Decision, predictions: pd.DataFrame) -> Summary:
        summary, classes = summaries[0].copy(), self.model.classes
        summary["model"], summary["ensemble"], summary["decision"] = self.model.title, len(summaries), asdict(decision)
        summary["caveats"] = _join_remarks([own["caveats"] for own in summaries]) + self._caveats(decision)
        summary["notes"] = _join_remarks([own["notes"] for own in summaries]) + self._describe_method()
        if any(own["split_by"] != "patient" for own in summaries):
            summary["split_by"] = "image"
        if "parameters" in summary:
            counts = [own["parameters"] for own in summaries]
            summary["parameters"] = {part: sum(count[part] for count in counts) for part in counts[0]}
        if "healthy_patients" in summary:
            summary["healthy_patients"] = healthy_false_positive_rates(per_patient(called(predictions), classes))
        return summary

    def _caveats(self, joint: Decision) -> list[str]:
        decisions, caveats = [member.decision for member in self.model.members.values()], []
        if raw := [number for number, decision in enumerate(decisions, 1) if not decision.calibrated]:
            caveats.append(f"{_members(raw)}: the probabilities are not calibrated, and so neither is the mean.")
        thresholds = sorted(decision.threshold for decision in decisions)
        if len(self.model.classes) == 2 and thresholds[0] < thresholds[-1]:
            caveats.append(
                f"The members' thresholds run from {thresholds[0]:.3g} to {thresholds[-1]:.3g}, and the ensemble uses "
                f"their mean, {joint.threshold:.3g}. It need not reach a sensitivity that a member's was set for."
            )
        return caveats

    def _describe_method(self) -> list[str]:
        has_threshold = len(self.model.classes) == 2
        call = "Its threshold is the mean of theirs" if has_threshold else "It calls the likeliest class"
        return [
            "The ensemble's probability is the mean of its members', each after its own calibration. The mean is not "
            f"calibrated again. {call}, and its limit for referral is the strictest of theirs. Nothing was chosen on "
            "the data of this run.",
            "A sample that is outside what any one member knows is referred, or gets no call, as it would from that "
            "member.",
            *(
                f"{name}: {member.title}{f', threshold {member.decision.threshold:.3g}' * has_threshold}."
                for name, member in self.model.members.items()
            ),
        ]


def _of_member(parts: Mapping[str, T], index: int) -> dict[str, T]:
    return {name.partition("/")[2]: part for name, part in parts.items() if name.startswith(f"{index}/")}


def _join_remarks(remarks: list[list[str]]) -> list[str]:
    """Each once. One that does not hold for all members says for which."""
    holders = {
        remark: [number for number, own in enumerate(remarks, 1) if remark in own]
        for part in remarks
        for remark in part
    }
    return [
        remark if len(numbers) == len(remarks) else f"{_members(numbers)}: {remark}"
        for remark, numbers in holders.items()
    ]


def _members(numbers: list[int]) -> str:
    return f"Member{'s' * (len(numbers) > 1)} {format_list(numbers, len(numbers))}"

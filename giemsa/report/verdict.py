"""A run's findings in plain words, for the top of the report and the last lines on the console."""

from dataclasses import dataclass, field
from typing import Any

from giemsa.evaluation.intervals import Estimate
from giemsa.evaluation.metrics import HEADLINE_METRICS
from giemsa.files import read_csv, read_json
from giemsa.run_files import RunFiles, json_if_there

METRIC_TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity (recall)",
    "specificity": "Specificity",
    "precision": "Precision",
    "f1": "F1",
    "mcc": "MCC",
    "kappa": "Cohen's kappa",
    "roc_auc": "ROC AUC",
    "average_precision": "Average precision",
    "brier": "Brier score",
    "calibration_error": "Calibration error",
    "coverage": "Not referred",
    "accuracy_not_referred": "Accuracy, of those not referred",
}
_SHARES = (
    "accuracy",
    "balanced_accuracy",
    "sensitivity",
    "specificity",
    "precision",
    "recall",
    "coverage",
    "accuracy_not_referred",
)
# Where maps that point at parasites stay well below.
_SUSPICIOUS_OUTSIDE_SHARE = 0.4


@dataclass
class Verdict:
    headline: str
    caveats: list[str]
    findings: list[str] = field(default_factory=list)
    doubtful: bool = False


def number(value: float | None, metric: str = "") -> str:
    if value is None or value != value:
        return "–"
    return f"{value:.1%}" if metric in _SHARES else f"{value:.3f}"


def interval(estimate: Estimate, metric: str = "") -> str:
    return "" if estimate["low"] is None else f"{number(estimate['low'], metric)} to {number(estimate['high'], metric)}"


def with_interval(estimate: Estimate, metric: str = "") -> str:
    return number(estimate["value"], metric) + (f" ({span})" if (span := interval(estimate, metric)) else "")


def verdict_of(files: RunFiles) -> Verdict:
    summary, test = read_json(files.summary), json_if_there(files.metrics).get("test")
    verdict = _of_scores(summary, test) if test else _of_calls(summary, files)
    if summary["unit"] == "image" and (healthy := summary.get("healthy_patients")):
        spread = (
            f"up to {healthy['max']:.1%} of a patient's cells were called infected (median {healthy['median']:.1%}). "
            "A lighter infection than that cannot be told from none."
        )
        among = f"Among {_count(healthy['patients'], 'patient')} with no infected cell, "
        verdict.findings.append(among + (spread if healthy["max"] else "none was called infected."))
    verdict.findings += _of_explanations(files)
    return verdict


def closing_lines(files: RunFiles) -> list[str]:
    verdict, test = verdict_of(files), json_if_there(files.metrics).get("test")
    lines = [*verdict.caveats, verdict.headline]
    if test:
        lines += [f"  {METRIC_TITLES[name]:<22}{with_interval(test[name], name)}" for name in HEADLINE_METRICS]
    else:
        lines.append(f"Predictions: {files.predictions}")
    return [*lines, f"Report: {files.report}"]


def _of_scores(summary: dict[str, Any], test: dict[str, Any]) -> Verdict:
    unit, classes, auc = summary["unit"], summary["classes"], test["roc_auc"]
    tested = _count(test["n"], f"test {unit}")
    if test["patients"]:
        unseen = "unseen " if summary["split_by"] == "patient" else ""
        tested += f" from {_count(test['patients'], unseen + 'patient')}"
    doubtful = auc["low"] is not None and auc["low"] <= 0.5
    if doubtful:
        headline = f"The model is not shown to beat chance: its ROC AUC on {tested} is {with_interval(auc)}."
    else:
        headline = f"The model called {number(test['accuracy']['value'], 'accuracy')} of {tested} correctly."
    verdict = Verdict(headline, list(summary["caveats"]), doubtful=doubtful)
    if test["accuracy"]["low"] is None:
        verdict.caveats.append("The test holds one patient, so it gives no interval and says little about others.")
    if len(classes) == 2:
        (cleared, alarms), (missed, found) = test["confusion"]
        verdict.findings.append(
            f"Of {found + missed:,} {unit}s labelled “{classes[1]}” it found {found:,} and missed {missed:,}. "
            f"Of {cleared + alarms:,} labelled “{classes[0]}” it raised a false alarm on {alarms:,}."
        )
    else:
        present = {name: figures for name, figures in test["per_class"].items() if figures["n"]}
        name = min(present, key=lambda name: present[name]["recall"]["value"])
        recall = number(present[name]["recall"]["value"], "recall")
        verdict.findings.append(f"The weakest class is “{name}”: {recall} of its {present[name]['n']:,} were found.")
    coverage, accuracy = test["coverage"]["value"], test["accuracy_not_referred"]["value"]
    rest = f" Of the others, {accuracy:.1%} were right." if accuracy is not None and coverage < 1 else ""
    verdict.findings.append(f"{1 - coverage:.1%} were too uncertain to call, and are marked for referral.{rest}")
    return verdict


def _of_calls(summary: dict[str, Any], files: RunFiles) -> Verdict:
    predictions = read_csv(files.predictions)
    counts = predictions["prediction"].value_counts()
    calls = ", ".join(f"{counts.get(name, 0):,} “{name}”" for name in reversed(summary["classes"]))
    referred = f"{predictions['refer'].sum():,} are too uncertain to call, and are marked for referral."
    return Verdict(
        f"Of {_count(len(predictions), summary['unit'])}, the model called {calls}.", summary["caveats"], [referred]
    )


def _of_explanations(files: RunFiles) -> list[str]:
    if files.explanation_error.exists():
        return ["The explanations failed, so this report has none. The cause is in explanations/error.txt."]
    measured = json_if_there(files.faithfulness)
    titles = json_if_there(files.methods).get("titles", {})
    methods = {titles[name]: figures for name, figures in measured.items() if name != "random"}
    findings = []
    for outcome, sentence in (
        (True, "Maps that point at what the model uses, better than a random map does: {}."),
        (False, "Maps that do not beat a random map, and should not be relied on: {}."),
        (None, "Too few cases were explained to say whether these maps beat a random one: {}."),
    ):
        if names := [title for title, figures in methods.items() if figures["beats_random"] is outcome]:
            findings.append(sentence.format(", ".join(names)))
    outside = [figures["outside_cell"] for figures in methods.values() if "outside_cell" in figures]
    if outside and (share := sum(outside) / len(outside)) > _SUSPICIOUS_OUTSIDE_SHARE:
        findings.append(f"{share:.0%} of the evidence lies outside the cell. The model may have learned a shortcut.")
    return findings


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

"""A classifier's findings in plain words."""

import re

import pandas as pd

from giemsa.errors import format_list
from giemsa.evaluation.predictions import Reason, called, probability_of
from giemsa.evaluation.records import SplitMetrics, Summary
from giemsa.report.results import Verdict
from giemsa.report.wording import format_count, format_estimate, format_number


def verdict_of(summary: Summary, test: SplitMetrics | None, predictions: pd.DataFrame) -> Verdict:
    scored = predictions[predictions["split"] != "val"]
    verdict = _of_scores(summary, test) if test else Verdict(_of_calls(summary, scored))
    verdict.caveats[:0] = summary["caveats"]
    verdict.findings[:0] = about_held_out(summary) if test else []
    if len(calls := called(scored)):
        verdict.findings.append(_of_referrals(calls, summary["unit"], test))
    if test and len(calls) < len(scored):
        left_out = format_count(len(scored) - len(calls), summary["unit"])
        verdict.caveats.append(f"The scores leave out the {left_out} without a call.")
    return verdict


def about_held_out(summary: Summary) -> list[str]:
    if "held_out" not in summary:
        return []
    return [f"The test is of the {summary['unit']}s whose {summary['held_out']}. The model learned from none of those."]


def class_in_words(name: str, summary: Summary) -> str:
    """A table's yes and no are stored as 1 and 0, which tell a reader nothing."""
    if "target" in summary and summary["classes"] == ["0", "1"]:
        return "positive" if name == "1" else "negative"
    return f"“{name}”"


def _of_scores(summary: Summary, test: SplitMetrics) -> Verdict:
    unit, classes = summary["unit"], summary["classes"]
    auc, accuracy = test.estimates["roc_auc"], test.estimates["accuracy"]
    tested = format_count(test.n, f"test {unit}")
    if test.patients:
        unseen = "unseen " if summary["split_by"] == "patient" else ""
        tested += f" from {format_count(test.patients, unseen + 'patient')}"
    doubtful = auc["low"] is not None and auc["low"] <= 0.5
    if doubtful:
        headline = f"The model is not shown to beat chance: its ROC AUC on {tested} is {format_estimate(auc)}."
    else:
        headline = f"The model called {format_number(accuracy['value'], 'accuracy')} of {tested} correctly."
    verdict = Verdict(headline, doubtful=doubtful)
    if accuracy["low"] is None:
        verdict.caveats.append("The test holds one patient, so it gives no interval and says little about others.")
    if len(classes) == 2:
        (cleared, alarms), (missed, found) = test.confusion
        negative, positive = (class_in_words(name, summary) for name in classes)
        verdict.findings.append(
            f"Of {format_count(found + missed, unit)} labelled {positive} it found {found:,} and missed {missed:,}. "
            f"Of {cleared + alarms:,} labelled {negative} it raised a false alarm on {alarms:,}."
        )
    else:
        present = {name: figures for name, figures in test.per_class.items() if figures["n"]}
        if absent := [f"“{name}”" for name in classes if name not in present]:
            verdict.caveats.append(
                f"The test has no {format_list(absent, 5, ' or ')}. The sensitivity, specificity and ROC AUC are means "
                "over the other classes, and cannot be set beside those of a test that has all."
            )
        name = min(present, key=lambda name: present[name]["recall"]["value"])
        recall = format_number(present[name]["recall"]["value"], "recall")
        verdict.findings.append(f"The weakest class is “{name}”: {recall} of its {present[name]['n']:,} were found.")
    return verdict


def _of_calls(summary: Summary, predictions: pd.DataFrame) -> str:
    unit, calls = summary["unit"], called(predictions)
    target = f" for “{summary['target']}”" if summary.get("target") else ""
    if calls.empty:
        samples = f"this {unit}" if len(predictions) == 1 else f"any of these {len(predictions):,} {unit}s"
        return f"The model made no call on {samples}."
    if len(predictions) == 1:
        call, probability = calls.iloc[0], probability_of(calls, "prediction", summary["classes"])[0]
        referral = " It is marked for referral." if call["refer"] else ""
        return (
            f"The model called this {unit} {class_in_words(call['prediction'], summary)}{target}, "
            f"and gives that a probability of {probability:.1%}.{referral}"
        )
    counts = calls["prediction"].value_counts()
    *first, last = (f"{counts.get(name, 0):,} {class_in_words(name, summary)}" for name in reversed(summary["classes"]))
    withheld = f", and made no call on {len(predictions) - len(calls):,}" if len(calls) < len(predictions) else ""
    return (
        f"Of {format_count(len(predictions), unit)}, the model called {', '.join(first)} and {last}{target}{withheld}."
    )


def _of_referrals(calls: pd.DataFrame, unit: str, test: SplitMetrics | None) -> str:
    referred = calls[calls["refer"]]
    if referred.empty:
        return "No call is marked for referral."
    share = f"{len(referred):,} of {format_count(len(calls), 'call')}"
    sentence = f"{share} {'is' if len(referred) == 1 else 'are'} marked for referral"
    # Format 1 gave no reasons.
    reasons = referred.get("reason", pd.Series(dtype=str))
    counts = {reason: int(reasons.str.contains(f"(?:^|; ){re.escape(reason)}").sum()) for reason in Reason}
    listed = "; ".join(f"{reason} ({count:,})" for reason, count in counts.items() if count)
    accuracy = test.estimates["accuracy_not_referred"]["value"] if test else None
    rest = "" if accuracy is None else f" Of the other {unit}s, {accuracy:.1%} were called correctly."
    return f"{sentence}{': ' * bool(listed)}{listed}.{rest}"

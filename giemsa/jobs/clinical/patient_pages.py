"""The report's page for each of a few new patients: their risk, the call, any referral, and the reasons."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from giemsa.datamodules import ClinicalTable
from giemsa.evaluation.predictions import Reason, probabilities_of
from giemsa.jobs.clinical import plots
from giemsa.jobs.clinical.explanations import explained_class
from giemsa.jobs.clinical.reasons import contributions_of, main_reasons, sentences_of, spaced
from giemsa.lightning_modules import ClinicalEnsembles
from giemsa.report import style
from giemsa.report.page import render
from giemsa.report.results import Figure, Results, Section, Table
from giemsa.report.wording import format_count, format_estimate
from giemsa.runs.files import RunFiles, json_if_there

MOST_PATIENTS = 10
_FILE = "reasons.json"
_REFERRALS = {
    Reason.OUT_OF_RANGE: "A value lies far outside the range of the training patients",
    Reason.UNSEEN_CATEGORY: "The model never saw one of these categories",
    Reason.UNSEEN_UNIT: "A value is in a unit that the model never saw",
    Reason.INCOMPLETE: "A value is missing that the training patients had",
}


def write_pages(files: RunFiles, model: ClinicalEnsembles, data: ClinicalTable, calls: pd.DataFrame) -> None:
    """`calls` is indexed by row of the samples table."""
    classes, target = model.classes, spaced(data.target or model.card.get("target") or "the target")
    names = [target if classes == ["0", "1"] else f"“{name}”" for name in classes]
    noun = "risk" if classes == ["0", "1"] else "probability"
    origin = "A typical patient" if model.background is None else "The average training patient"
    pages: list[dict[str, Any]] = []
    for (row, call), probabilities in zip(calls.iterrows(), probabilities_of(calls, classes), strict=True):
        explained, called = explained_class(classes, call["prediction"]), classes.index(call["prediction"])
        base, contributions = contributions_of(model, data.values[row], explained, data.seed)
        main, rest = main_reasons(contributions)
        steps = [(f"{style.shorten(one.column)}: {style.shorten(one.value)}", one.change) for one in main]
        steps += [("All other values", rest)] if len(main) < len(contributions) else []
        plot, outcome = f"reasons-{len(pages) + 1}", names[explained]
        style.save_all(files, files.plots, {plot: plots.reasons(steps, (origin, base), outcome)})
        in_words = f"{'positive' if called else 'negative'} for {target}" if noun == "risk" else names[called]
        number = data.features.rows[row]
        shown = [1] if len(classes) == 2 else np.argsort(-probabilities)
        subject = "Its probability" if explained == called and noun != "risk" else f"The {noun} of {outcome}"
        pages.append(
            {
                "id": call["id"],
                "title": f"Patient {call['patient']} (row {number})" if call["patient"] else f"Row {number}",
                "call": in_words,
                "result": f"{subject} is {_percent(probabilities[explained])}.",
                "tiles": {f"{noun.capitalize()} of {names[index]}": _percent(probabilities[index]) for index in shown},
                "referral": _referral(call["reason"], probabilities[called], model.decision.refer_below),
                "start": f"For {origin.lower()}, the {noun} of {outcome} is {_percent(base)}.",
                "reasons": sentences_of(contributions, noun),
                "plot": plot,
                "class": classes[explained],
                "base_value": base,
                "contributions": list(map(asdict, contributions)),
            }
        )
    positive = "positive" if noun == "risk" else names[1]
    rule = f"The model calls a patient {positive} when that {noun} is {model.decision.threshold:.1%} or more."
    content = {
        "pages": pages,
        "rule": rule if len(classes) == 2 else "The call is the likeliest class.",
        "calibrated": model.decision.calibrated,
        "shared": model.background is None,
    }
    files.write(files.root / _FILE, content | _track_record(model.card))


def show_pages(files: RunFiles, results: Results) -> None:
    if not (content := json_if_there(files.root / _FILE)):
        return
    pages, verdict = content["pages"], results.verdict
    if content["doubtful"]:
        verdict.doubtful = True
        verdict.caveats.insert(0, f"Do not rely on this model: it is not shown to beat chance. {content['record']}")
    if len(pages) == 1:
        (page,) = pages
        referral = " The patient is marked for referral." if page["referral"] else ""
        verdict.headline = f"The model called this patient {page['call']}. {page['result']}{referral}"
        results.closing_lines += [*(f"  {line}" for line in page["reasons"]), f"Predictions: {files.predictions}"]
    caption = "Each bar shows how many percentage points one of the patient's values adds or takes away."
    results.figures += [
        Figure(page["plot"], files.plots / f"{page['plot']}.png", caption, section=page["plot"], wide=True)
        for page in pages
    ]
    rows = [
        {name: page[name] for name in ("id", "class", "base_value")} | contribution
        for page in pages
        for contribution in page["contributions"]
    ]
    results.tables.append(Table("reasons", pd.DataFrame(rows)))
    body = partial(render, __package__, "reasons.html", figures=results.figures, **content)
    results.sections.insert(0, Section("patients", "The patient" if len(pages) == 1 else "Each patient", body))


def _percent(probability: float) -> str:
    """No model is certain, so rounding must not say so."""
    return {"0%": "below 1%", "100%": "above 99%"}.get(words := f"{probability:.0%}", words)


def _referral(reasons: str, confidence: float, refer_below: float) -> str:
    uncertain = f"The model gives its call a probability of {confidence:.1%}, and refers any below {refer_below:.0%}"
    for reason, words in (_REFERRALS | {Reason.UNCERTAIN: uncertain}).items():
        reasons = reasons.replace(f"; {reason}", f". {words}").replace(reason, words)
    return reasons and f"{reasons}."


def _track_record(card: dict[str, Any]) -> dict[str, Any]:
    if not (test := card.get("metrics", {}).get("test")):
        return {"record": "It was never tested.", "doubtful": False}
    auc = test["roc_auc"]
    record = f"On {format_count(test['n'], 'test row')}, its ROC AUC was {format_estimate(auc)}, where 0.5 is chance."
    return {"record": record, "doubtful": auc["low"] is not None and auc["low"] <= 0.5}

"""What an image classifier's results show beyond those of any classifier."""

from functools import partial
from typing import Any

import pandas as pd
from markupsafe import Markup

from giemsa.evaluation.records import Summary
from giemsa.jobs.cells.tables import explanation_tables, patient_tables
from giemsa.jobs.classification.figures import existing_figures
from giemsa.jobs.classification.gallery import list_cases, load_gallery
from giemsa.jobs.review import PictureBudget
from giemsa.report.page import render
from giemsa.report.results import Results, Section, Table
from giemsa.report.wording import format_count
from giemsa.runs.files import RunFiles, csv_if_there, json_if_there
from giemsa.runtime.cache import key_of

_PLOTS = {
    "batch-accuracy": ("evidence", "How accuracy varies from batch to batch."),
    "samples": ("training", "Examples of each class."),
    "embedding": ("training", "The head's 1,024 features in two dimensions."),
}
_EXPLANATION_PLOTS = {
    "faithfulness": ("faithfulness", "The mean probability as pixels are removed or restored in each map's order.")
}
# What the page has left beside its plots and its gallery.
_REVIEW_BYTES = 4_000_000
_MOST_SHARED_PREDICTIONS = 10_000
# Of predictions.csv; an image's name and patient stay out.
_ANONYMOUS_COLUMNS = r"^(split|label|probability.*|prediction|refer)$"
# Where maps that point at parasites stay well below.
_SUSPICIOUS_OUTSIDE_SHARE = 0.4


def extend_results(results: Results, summary: Summary, files: RunFiles) -> None:
    faithfulness = json_if_there(files.faithfulness)
    results.verdict.findings += [*_of_healthy_patients(summary), *_of_maps(faithfulness, files)]
    results.figures += existing_figures(files.plots, _PLOTS) + existing_figures(files.explanations, _EXPLANATION_PLOTS)
    results.cases = list_cases(files, private=False)
    if faithfulness:
        results.shared_summary["faithfulness"] = faithfulness
    methods = pd.json_normalize([{"method": name, **scores} for name, scores in faithfulness.items()])
    anonymous = results.predictions.filter(regex=_ANONYMOUS_COLUMNS)
    # Sorted, since the order of the files could identify a row.
    anonymous = anonymous.sample(min(len(anonymous), _MOST_SHARED_PREDICTIONS), random_state=0).sort_values(
        list(anonymous)
    )
    results.tables += [
        Table("faithfulness_table", methods, private=False, is_saved=False),
        Table("predictions", anonymous, private=False, is_saved=False),
        *patient_tables(results.patients),
        *explanation_tables(files),
    ]
    results.sections.append(
        Section("patients", "Patients and errors", partial(_render_patients, results, summary, files))
    )
    if files.methods.exists():
        results.sections += [
            Section(anchor, title, partial(_render_maps, f"{anchor}.html", results, files))
            for anchor, title in (("explanations", "Can the explanations be believed?"), ("gallery", "Cases"))
        ]


def _of_healthy_patients(summary: Summary) -> list[str]:
    if not (healthy := summary.get("healthy_patients")):
        return []
    spread = (
        f"up to {healthy['max']:.1%} of a patient's cells were called infected (median {healthy['median']:.1%}). "
        "A lighter infection than that cannot be told from none."
    )
    among = f"Among {format_count(int(healthy['patients']), 'patient')} with no infected cell, "
    return [among + (spread if healthy["max"] else "none was called infected.")]


def _of_maps(faithfulness: dict[str, Any], files: RunFiles) -> list[str]:
    titles = json_if_there(files.methods).get("titles", {})
    methods = {titles[name]: figures for name, figures in faithfulness.items() if name != "random"}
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


def _render_patients(results: Results, summary: Summary, files: RunFiles) -> Markup:
    review, budget = csv_if_there(files.review), PictureBudget(files.root, _REVIEW_BYTES)
    # Format 1 has no pictures.
    shown = review[review["picture"] != ""] if "picture" in review else pd.DataFrame({"picture": []})
    return render(
        __package__,
        "patients.html",
        figures=results.figures,
        patients=results.table("patients"),
        review=shown.assign(picture=[budget.address_of(name) for name in shown["picture"]]).to_dict("records"),
        n_doubtful=len(review),
        earlier_corrections=summary.get("corrections", {}),
        classes=summary["classes"],
        review_key=key_of(summary["data_fingerprint"], summary.get("corrections")),
    )


def _render_maps(template: str, results: Results, files: RunFiles) -> Markup:
    from giemsa.report.pictures import SIGNED_COLORMAP, colour_stops

    methods, cases = json_if_there(files.methods), csv_if_there(files.cases)
    return render(
        __package__,
        template,
        results=results,
        methods=methods,
        faithfulness=json_if_there(files.faithfulness),
        checks=json_if_there(files.checks),
        scales={"plain": colour_stops(methods["colormap"]), "signed": colour_stops(SIGNED_COLORMAP)},
        load_gallery=partial(load_gallery, files),
        n_cases=len(cases),
    )

"""The methods paragraph of the clinical ensembles."""

from lightning import Trainer
from sklearn.model_selection import ParameterGrid

from giemsa.datamodules.tables.clinical_table import ClinicalTable
from giemsa.datamodules.tables.target import merged_classes
from giemsa.files import read_json
from giemsa.jobs import methods as shared
from giemsa.jobs.clinical import journal
from giemsa.jobs.methods import Course
from giemsa.lightning_modules.tables.ensembles import ClinicalEnsembles
from giemsa.lightning_modules.tables.models import SEARCH_SPACES, TITLES, ModelName
from giemsa.report.methods import Methods, installed_versions, known_references
from giemsa.report.wording import format_count, format_series
from giemsa.runs.files import RunFiles, csv_if_there, json_if_there

_BALANCING = {
    "none": "The classes were not balanced.",
    "oversample": "The classes were balanced by random oversampling, within each training fold.",
    "smote": "The classes were balanced by SMOTE [@smote], within each training fold.",
    "class_weights": "The classes were balanced by weighting the rows, within each training fold.",
}
_MOST_NAMED_COLUMNS = 30


def describe_clinical(
    trainer: Trainer, model: ClinicalEnsembles, data: ClinicalTable, files: RunFiles, course: Course
) -> Methods:
    summary, metrics, learns = read_json(files.summary), json_if_there(files.metrics), course.purpose.learns
    assert model.winner is not None
    topics = {
        "data": shared.describe_data(data.samples, data.unit, data, course),
        "classes": _describe_choice_of_classes(data),
        **shared.describe_split(data.samples, data.unit, data, summary, course, model.provenance),
        "features": _describe_columns(model, summary.get("target")),
    }
    if learns:
        topics |= _describe_search(model, len(data.rows("train")))
    else:
        topics["model"] = f"The model ({_name(model.winner)}) had been fitted in an earlier run, and was not changed."
    on = "the out-of-fold predictions" if learns else "the validation set"
    settings = course.decision if "val" in metrics else None
    topics |= shared.describe_decision(summary["decision"], len(model.classes), settings, on)
    if "test" in metrics:
        topics["intervals"] = shared.describe_intervals(data.samples, data.unit, summary, metrics)
        topics |= journal.describe_methods(files)
    topics["explanations"], explainers = _describe_explanations(files)
    resampled = learns and model.balancing in ("oversample", "smote")
    scored = model.search if course.purpose.needs_labels else [model.winner]
    libraries = ["sklearn", *["imblearn"] * resampled, *(name for name in scored if name in ("xgboost", "catboost"))]
    topics |= shared.describe_computing(trainer, data, course)
    return Methods(topics, installed_versions(*libraries, *explainers))


def _name(name: ModelName, is_cited: bool = True) -> str:
    title = TITLES[name] if "Boost" in TITLES[name] else TITLES[name].lower()
    return title + f" [@{name}]" * (is_cited and name in known_references())


def _describe_columns(model: ClinicalEnsembles, target: str | None) -> str:
    names = [column.name for column in model.columns]
    listed = f" ({format_series(names)})" * (len(names) <= _MOST_NAMED_COLUMNS)
    outcome = f"The outcome, “{target}”," if target else "The outcome"
    return f"{outcome} was predicted from {format_count(len(names), 'column')}{listed}."


def _describe_search(model: ClinicalEnsembles, n_rows: int) -> dict[str, str]:
    assert model.winner is not None
    has_categories = any(column.kind == "category" for column in model.columns)
    steps = ["missing values were given the median", *["categories were one-hot encoded"] * has_categories]
    if model.spearman_threshold:
        steps.append(f"features with a Spearman correlation below {model.spearman_threshold:g} were dropped")
    steps.append("features were standardised")
    tried = sorted({min(model.candidates, len(ParameterGrid(SEARCH_SPACES[name]))) for name in model.search})
    rows = f"at most {model.search_rows:,} rows of " * (n_rows > model.search_rows) + "the training set"
    of_each = " of each class against the rest" * (len(model.classes) > 2)
    many = len(model.search) > 1
    found = model.search[model.winner]
    settings = ", ".join(f"{name} = {value}" for name, value in found["parameters"].items())
    models = format_series(map(_name, model.search))
    return {
        "preparation": f"Using each model's training rows alone, {format_series(steps)}.",
        "balancing": _BALANCING[model.balancing],
        "search": f"The {'models were' if many else 'model was'} {models}. {'Each' if many else 'It'} was tuned by a "
        f"random search [@random_search] over {'up to ' * (len(tried) > 1)}{format_count(tried[-1], 'setting')}, for "
        f"the mean ROC AUC{of_each} in {model.cv_folds}-fold cross-validation on {rows}.",
        "refit": "The best by that measure was then fitted to the whole training set.",
        "model": f"That was {_name(model.winner, is_cited=False)} ({settings}).",
    }


def _describe_explanations(files: RunFiles) -> tuple[str, list[str]]:
    """With the libraries that made them."""
    columns = csv_if_there(files.importance).columns
    used = {
        "permutation": "permutation importance [@random_forest] on held-out rows",
        "shap": "SHAP values [@shap] estimated from random orders of the columns",
        "lime": "LIME [@lime] for single rows",
    }
    used = {name: text for name, text in used.items() if any(column.startswith(name) for column in columns)}
    sentence = f"The model was explained by {format_series(used.values())}." if used else ""
    return sentence, [name for name in used if name != "permutation"]


def _describe_choice_of_classes(data: ClinicalTable) -> str:
    sentences = [
        f"The class “{new}” stood for {format_series(f'“{old}”' for old in olds)}."
        for new, olds in merged_classes(data.class_choice).items()
    ]
    if len(data.excluded) and not data.own_split:
        names = format_series(f"“{name}”" for name in data.excluded.unique()[:10])
        sentences.append(f"A further {len(data.excluded):,} rows, labelled {names}, were excluded beforehand.")
    return " ".join(sentences)

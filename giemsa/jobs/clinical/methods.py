"""The methods paragraph of the clinical ensembles."""

from lightning import Trainer

from giemsa.datamodules.tables.clinical_table import ClinicalTable
from giemsa.datamodules.tables.target import merged_classes
from giemsa.errors import format_series
from giemsa.files import read_json
from giemsa.jobs import methods as shared
from giemsa.jobs.clinical import journal
from giemsa.jobs.methods import Procedure
from giemsa.lightning_modules.tables.ensembles import ClinicalEnsembles
from giemsa.lightning_modules.tables.models import TITLES, Balancing, ModelName, count_candidates
from giemsa.report.methods import Methods, installed_versions, known_references
from giemsa.report.wording import format_count
from giemsa.runs.files import RunFiles, csv_if_there, json_if_there

# Each policy's sentence, and the libraries that carry it out.
_BALANCING: dict[Balancing, tuple[str, list[str]]] = {
    "none": ("The classes were not balanced.", []),
    "oversample": ("The classes were balanced by random oversampling, within each training fold.", ["imblearn"]),
    "smote": ("The classes were balanced by SMOTE [@smote], within each training fold.", ["imblearn"]),
    "class_weights": ("The classes were balanced by weighting the rows, within each training fold.", []),
}
# By how their columns in importance.csv begin.
_EXPLANATIONS = {
    "permutation": "permutation importance [@random_forest] on held-out rows",
    "shap": "SHAP values [@shap] estimated from random orders of the columns",
    "lime": "LIME [@lime] for single rows",
}
_MOST_NAMED_COLUMNS = 30


def describe_clinical(
    trainer: Trainer, model: ClinicalEnsembles, data: ClinicalTable, files: RunFiles, procedure: Procedure
) -> Methods:
    summary, metrics, learns = read_json(files.summary), json_if_there(files.metrics), procedure.purpose.learns
    assert model.winner is not None
    topics = {
        "data": shared.describe_data(data.samples, data.unit, data, procedure),
        "classes": _describe_choice_of_classes(data),
        **shared.describe_split(data.samples, data.unit, data, summary, procedure, model.provenance),
        "features": _describe_columns(model, summary.get("target")),
    }
    libraries = ["sklearn"]
    if learns:
        topics["preparation"] = _describe_preparation(model)
        topics["balancing"], balancers = _BALANCING[model.balancing]
        libraries += balancers
        topics["search"] = _describe_search(model, len(data.rows("train")))
        topics["refit"] = "The best by that measure was then fitted to the whole training set."
        chosen = ", ".join(f"{name} = {value}" for name, value in model.search[model.winner]["parameters"].items())
        topics["model"] = f"That was {_name(model.winner)} ({chosen})."
    else:
        topics["model"] = f"The model ({_cited(model.winner)}) had been fitted in an earlier run, and was not changed."
    on = "the out-of-fold predictions" if learns else "the validation set"
    settings = procedure.decision if "val" in metrics else None
    topics |= shared.describe_decision(summary["decision"], len(model.classes), settings, on)
    if "test" in metrics:
        topics["intervals"] = shared.describe_intervals(data.samples, data.unit, summary, metrics)
        topics |= journal.describe_methods(files)
    scored = model.search if procedure.purpose.needs_labels else [model.winner]
    libraries += [name for name in scored if name in ("xgboost", "catboost")]
    if topics.get("odds ratios"):
        libraries.append("statsmodels")
    topics["explanations"], explainers = _describe_explanations(files)
    topics |= shared.describe_computing(trainer, data, procedure)
    return Methods(topics, installed_versions(*libraries, *explainers))


def _name(name: ModelName) -> str:
    return TITLES[name] if "Boost" in TITLES[name] else TITLES[name].lower()


def _cited(name: ModelName) -> str:
    return f"{_name(name)} [@{name}]" if name in known_references() else _name(name)


def _describe_columns(model: ClinicalEnsembles, target: str | None) -> str:
    names = [column.name for column in model.columns]
    listed = f" ({format_series(names)})" if len(names) <= _MOST_NAMED_COLUMNS else ""
    outcome = f"The outcome, “{target}”," if target else "The outcome"
    return f"{outcome} was predicted from {format_count(len(names), 'column')}{listed}."


def _describe_preparation(model: ClinicalEnsembles) -> str:
    steps = ["missing values were given the median"]
    if any(column.kind == "category" for column in model.columns):
        steps.append("categories were one-hot encoded")
    if model.spearman_threshold:
        steps.append(f"features with a Spearman correlation below {model.spearman_threshold:g} were dropped")
    return f"Using each model's training rows alone, {format_series([*steps, 'features were standardised'])}."


def _describe_search(model: ClinicalEnsembles, n_rows: int) -> str:
    models = format_series(map(_cited, model.search))
    opening = f"The models were {models}. Each" if len(model.search) > 1 else f"The model was {models}. It"
    counts = {count_candidates(name, model.candidates) for name in model.search}
    tried = f"up to {max(counts):,} settings" if len(counts) > 1 else format_count(max(counts), "setting")
    auc = "ROC AUC of each class against the rest" if len(model.classes) > 2 else "ROC AUC"
    rows = f"at most {model.search_rows:,} rows of " if n_rows > model.search_rows else ""
    return (
        f"{opening} was tuned by a random search [@random_search] over {tried}, for the mean {auc} in "
        f"{model.cv_folds}-fold cross-validation on {rows}the training set."
    )


def _describe_explanations(files: RunFiles) -> tuple[str, list[str]]:
    """With the libraries that made them."""
    measured = {column.partition("_")[0] for column in csv_if_there(files.importance)}
    used = {name: words for name, words in _EXPLANATIONS.items() if name in measured}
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

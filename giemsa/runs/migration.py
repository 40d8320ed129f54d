"""Bringing the settings that an earlier format stored up to date."""

import pandas as pd

from giemsa.runs.settings import Settings

# Format 1 had no way to set these.
_LATER_SETTINGS = (
    "optimizer",
    "lr_scheduler",
    "model.loss",
    "checkpoints.monitor",
    "weight averaging",
    "evaluation.prevalence",
)
# Up to format 2 a model of thick smears stored these, and never read them.
UNREAD_BY_THICK_MODELS = ("prevalence", "least_sensitivity")
# Up to format 2 this threshold also stood for none.
_UNSET_THRESHOLD = 0.5
_DRAWN_ID = r"(drawn by giemsa/)?\d+\.png#"


def migrate_identity(identity: Settings, version: int) -> Settings:
    """Settings are compared only where both runs have them, so those that came later are filled in."""
    identity = dict.fromkeys(_LATER_SETTINGS) | identity
    if version < 3 and identity.get("evaluation.threshold") == _UNSET_THRESHOLD:
        identity["evaluation.threshold"] = None
    return identity


def only_drawn_cells_differ(stored: pd.DataFrame, samples: pd.DataFrame) -> bool:
    """Format 3 draws other fields to train on. `stored` is the splits.csv of an earlier run, as text."""

    def real(table: pd.DataFrame) -> list[list[str]]:
        is_drawn = table["id"].str.match(_DRAWN_ID) & (table["patient"] == "") & (table["split"] == "train")
        # They come last, so a user's own field with such a name is not among them.
        return table[stored.columns][~is_drawn[::-1].cummin()[::-1]].to_numpy().tolist()

    return real(stored) == real(samples)


def migrate_config(config: Settings, version: int) -> Settings:
    """In place, for the config of a run folder or of a checkpoint."""
    if version < 3:
        model, evaluation = config.get("model") or {}, config.get("evaluation") or {}
        if evaluation.get("threshold") == _UNSET_THRESHOLD:
            evaluation["threshold"] = None
        if model.get("class_path", "").endswith(".ThickClassifier"):
            for name in UNREAD_BY_THICK_MODELS:
                model.get("init_args", {}).pop(name, None)
    return config


def verdicts_in_suspects(suspects: pd.DataFrame, version: int) -> pd.DataFrame:
    """Up to format 2, a folder's suspects.csv was all that it had of a review."""
    if version >= 3 or suspects.empty:
        return suspects[:0]
    labels = suspects["review"].map({"confirmed": "infected", "rejected": "uninfected"})
    return suspects[["x", "y"]].assign(id=suspects["field"], label=labels).dropna(subset="label")

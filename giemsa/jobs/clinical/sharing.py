"""What a clinical model gives up, and what it keeps, when it is shared."""

import numpy as np

from giemsa.datamodules.tables.levels import FEWEST_IN_A_CATEGORY
from giemsa.datamodules.tables.ranges import with_ranges
from giemsa.errors import UserError, format_list
from giemsa.lightning_modules.tables.ensembles import ClinicalEnsembles
from giemsa.runs.settings import flatten
from giemsa.spelling import normalise_name


def prepare_to_share(model: ClinicalEnsembles) -> list[str]:
    tuned = model.chosen["tuned"]
    assert model.winner is not None
    if model.background is not None:
        _refuse_rare_categories(model, rows := model.background.numpy())
        # Format 1 stored no ranges, and took them from the training rows that are about to go.
        model.columns = with_ranges(model.columns, rows)
    # The others never predict, and an untuned forest has a leaf for nearly every patient.
    model.pipelines = {model.winner: {"tuned": tuned}}
    return [
        "The chosen model, and the settings and cross-validated scores of the others. Trees split at or between "
        "single training values, and a deep tree has leaves that few patients reach.",
        "Each column's name, unit, median, mean, spread, rounded range and share of missing values.",
        f"The columns: {', '.join(column.name for column in model.columns)}.",
        *(
            f"The class {new} stands for: {', '.join(olds)}."
            for new, olds in model.card.get("merged_classes", {}).items()
        ),
        *(
            f"The categories of {column.name}: {', '.join(column.levels)}."
            for column in model.columns
            if column.kind == "category"
        ),
    ]


def _refuse_rare_categories(model: ClinicalEnsembles, background: np.ndarray) -> None:
    """Training hides the texts that few patients have, but not in format 1, nor in columns that the user named."""
    settings, named = flatten(model.run_config), list[str]()
    for given in (settings.get("data.keep"), settings.get("data.categorical")):
        named += map(normalise_name, [given] if isinstance(given, str) else given or [])
    for index, column in enumerate(model.columns):
        is_vetted = settings and column.missing_share is not None and normalise_name(column.name) not in named
        if column.kind != "category" or is_vetted:
            continue
        counts = (_count_rows(model, background, index, level) for level in range(len(column.levels)))
        if rare := [level for level, count in zip(column.levels, counts, strict=True) if count < FEWEST_IN_A_CATEGORY]:
            raise UserError(
                f"Nothing was written: column '{column.name}' has texts that fewer than {FEWEST_IN_A_CATEGORY} "
                f"training rows share ({format_list(rare, 3)}), which could identify a patient. Group them or drop "
                "the column, and train again."
            )


def _count_rows(model: ClinicalEnsembles, background: np.ndarray, column: int, level: int) -> int:
    """Without balancing, a category's mean is its share of the training rows. The background is only a sample."""
    preparation = model.chosen["unbalanced"].preparation
    share = preparation.mean[(preparation.column == column) & (preparation.level == level)].sum()
    return max(round(share * len(model.out_of_fold_logits)), int((background[:, column] == level).sum()))

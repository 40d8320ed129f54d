"""The clinical study's tables under both orders of oversampling and splitting, with a shuffled-label control.

Oversampling before the split leaks. That protocol exists only here, to show where the published figures lie.
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
from imblearn.over_sampling import RandomOverSampler
from joblib import Parallel, delayed
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.model_selection import train_test_split

from giemsa.datamodules import ClinicalTable
from giemsa.datamodules.splits import stratified_group_split
from giemsa.inputs import Purpose
from giemsa.lightning_modules import ClinicalEnsembles
from giemsa.lightning_modules.tables.models import TITLES
from giemsa.lightning_modules.tables.pipelines import Recipe
from giemsa.lightning_modules.tables.search import Folds, search_parameters


def one_split(data: ClinicalTable, seed: int, leak: bool, shuffled: bool, candidates: int) -> list[dict]:
    values, labels = data.values, data.class_indices()
    labels = np.random.default_rng(seed).permutation(labels) if shuffled else labels
    rows = np.arange(len(labels))
    if leak:
        rows = RandomOverSampler(random_state=seed).fit_resample(rows[:, None], labels)[0].ravel()
    train, test = train_test_split(rows, test_size=0.3, stratify=labels[rows], random_state=seed)
    folds = Folds(
        values[train], labels[train], stratified_group_split(np.arange(len(train)), labels[train], [1.0] * 5, seed)
    )
    results = []
    for name in ["random_forest"] if shuffled else TITLES:
        balanced = Recipe(name, {}, data.columns, "none" if leak else "oversample", 0.0, seed)
        recipes = {"oversampled": balanced}
        if not leak and not shuffled:
            recipes["unbalanced"] = replace(balanced, balancing="none")
        if candidates and not shuffled:
            recipes["tuned"] = search_parameters([balanced], folds, candidates)[name].recipe
        for variant, recipe in recipes.items():
            probability = recipe.fit(values[train], labels[train]).probabilities(values[test])[:, 1]
            results.append(
                {
                    "model": f"{TITLES[name]} on shuffled labels" if shuffled else TITLES[name],
                    "protocol": f"{'oversampled, then split' if leak else 'split first'}: {variant}",
                    "ROC AUC": roc_auc_score(labels[test], probability),
                    "accuracy": accuracy_score(labels[test], probability >= 0.5),
                    "copied": np.isin(test[labels[test] == 1], train).mean() if leak else np.nan,
                }
            )
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--tuned_splits", type=int, default=4, help="how many of the splits also run the search")
    parser.add_argument("--candidates", type=int, default=9)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    # The study's 16 features. Selecting by correlation would keep other ones in each split.
    data = ClinicalTable(options.table, drop=["sex"])
    data.load(ClinicalEnsembles().inputs, Purpose.FIT)
    runs = Parallel(options.jobs)(
        delayed(one_split)(data, seed, leak, shuffled, options.candidates if seed < options.tuned_splits else 0)
        for seed in range(options.splits)
        for leak in (True, False)
        for shuffled in (False, True)
    )
    print(f"{len(data.columns)} features, {options.splits} splits, {options.tuned_splits} of them with the search")
    results = pd.DataFrame([result for run in runs for result in run])
    for metric in ("ROC AUC", "accuracy"):
        cells = results.groupby(["model", "protocol"], sort=False)[metric].agg(
            lambda x: f"{x.mean():.2f} ± {x.std():.2f}"
        )
        print(f"\n{metric}, mean ± SD over splits\n{cells.unstack(fill_value='–').to_string()}")
    print(f"\nOversampled first, {results['copied'].mean():.0%} of the positive test rows have a copy in training.")


if __name__ == "__main__":
    main()

"""Splits, folds and leak checks on the samples table (`id, patient, label`, and `copies` for what repeats)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from giemsa.errors import UserError, format_list
from giemsa.spelling import patient_key

SPLITS = ("train", "val", "test")
_REFINEMENTS = 4000
_FEW_GROUPS = 30
# Cells and classes are what must balance; patient counts only keep a split from resting on a few slides.
_PATIENT_COUNT_WEIGHT = 0.05


def linked_groups(samples: pd.DataFrame, by_patient: bool = True) -> np.ndarray:
    """Number the sets of samples that must stay together: a patient's, and copies of one another."""
    rows = np.arange(len(samples))
    first_of_kind = []
    for column in ("patient", "copies") if by_patient else ("copies",):
        first = pd.Series(rows).groupby(samples[column].to_numpy()).transform("min").to_numpy()
        first_of_kind.append(np.where(samples[column].to_numpy() == "", rows, first))
    targets = np.concatenate(first_of_kind)
    links = coo_array((np.ones(len(targets)), (np.resize(rows, len(targets)), targets)), (len(rows),) * 2)
    return connected_components(links, directed=False)[1]


def stratified_group_split(groups: np.ndarray, labels: np.ndarray, shares: Sequence[float], seed: int) -> np.ndarray:
    """Give each sample the index of a part, keeping groups whole and every class close to `shares`."""
    group_of = np.unique(groups, return_inverse=True)[1]
    class_of = np.unique(labels, return_inverse=True)[1]
    n_groups, n_classes = group_of.max() + 1, class_of.max() + 1
    counts = np.zeros((n_groups, n_classes + 1))
    np.add.at(counts, (group_of, class_of), 1)
    counts[:, -1] = 1
    fractions = counts / counts.sum(axis=0)
    weights = np.append(np.ones(n_classes), _PATIENT_COUNT_WEIGHT)
    target = (np.asarray(shares) / np.sum(shares))[:, None]
    random = np.random.default_rng(seed)

    held = np.zeros((len(shares), n_classes + 1))
    part_of = np.empty(n_groups, dtype=int)
    for group in random.permutation(n_groups):
        fullness = ((held + fractions[group] / 2) / target) @ (fractions[group] * weights)
        part_of[group] = fullness.argmin()
        held[part_of[group]] += fractions[group]

    def imbalance(held: np.ndarray) -> float:
        return float(((held - target) ** 2 / target * weights).sum() + 100 * (held < 1e-12).sum())

    best = imbalance(held)
    for attempt in range(_REFINEMENTS):
        # Among few patients a long search would find the same best split for every seed.
        if n_groups < _FEW_GROUPS and attempt >= 4 * n_groups and (held > 1e-12).all():
            break
        one, other = random.integers(n_groups, size=2)
        swap = random.random() < 0.5
        source = part_of[one]
        destination = part_of[other] if swap else random.integers(len(shares))
        moved = fractions[one] - (fractions[other] if swap else 0)
        trial = held.copy()
        trial[source] -= moved
        trial[destination] += moved
        if (score := imbalance(trial)) < best - 1e-12:
            held, best, part_of[one] = trial, score, destination
            if swap:
                part_of[other] = source
    return part_of[group_of]


def assign_splits(
    samples: pd.DataFrame,
    shares: dict[str, float],
    seed: int,
    by_patient: bool = True,
    folds: int | None = None,
    fold: int = 0,
) -> pd.Series:
    """Each sample's split. Ready-made splits stay, and one that they lack is taken from `train`."""
    groups, labels = linked_groups(samples, by_patient), samples["label"].to_numpy()
    split = samples["split"].to_numpy(dtype=object, copy=True)
    if (split != "").any():
        if folds is not None:
            raise UserError("The data comes with its own splits, so --data.folds cannot be used with it.")
        if "train" not in split:
            raise UserError("The data comes with its own splits, but none of them is 'train'.")
        split[~np.isin(split, list(shares))] = "train"
        refuse_crossing(samples.assign(split=split), by_patient)
    elif folds is not None:
        if folds < 2 or not 0 <= fold < folds:
            raise UserError("--data.folds must be 2 or more, and --data.fold from 0 to one less than that.")
        split = np.where(stratified_group_split(groups, labels, [1.0] * folds, seed) == fold, "test", "train").astype(
            object
        )
    else:
        split[:] = "train"
    lacking = [name for name in shares if name != "train" and name not in split]
    if lacking and (rest := split == "train").any():
        names = np.array(["train", *lacking], dtype=object)
        split[rest] = names[stratified_group_split(groups[rest], labels[rest], [shares[name] for name in names], seed)]
    require_every_class(samples.assign(split=split), list(shares), by_patient)
    return pd.Series(split, index=samples.index)


def local_split(samples: pd.DataFrame, chosen: int | Sequence[str | int], seed: int, train: bool) -> np.ndarray:
    """Set a few local patients apart to adapt a model: to `train` it, or only to calibrate it."""
    if samples["patient"].eq("").any():
        raise UserError("--data.local_patients needs the patient of every sample.")
    patients = samples["patient"].map(patient_key)
    groups = linked_groups(samples)

    def with_their_copies(names: Sequence[str]) -> np.ndarray:
        return np.isin(groups, groups[patients.isin(names)])

    def covers_every_class(local: np.ndarray) -> bool:
        sources = pd.Series(groups[local]).groupby(samples["label"].to_numpy()[local]).nunique()
        return len(sources) == samples["label"].nunique() and sources.min() >= (2 if train else 1)

    if isinstance(chosen, int):
        random = np.random.default_rng(seed)
        draws = (random.permutation(sorted(set(patients)))[:chosen].tolist() for _ in range(200))
        candidates = map(with_their_copies, draws)
    else:
        names = [patient_key(str(name)) for name in chosen]
        if unknown := set(names) - set(patients):
            raise UserError(f"--data.local_patients names patients who are not in the data: {format_list(unknown)}.")
        candidates = map(with_their_copies, [names])
    local = next(filter(covers_every_class, candidates), None)
    if local is None or local.all():
        raise UserError(
            f"--data.local_patients must hold {'two patients' if train else 'a patient'} of every class, "
            f"and leave others to test on. The data has {patients.nunique()} patients."
        )
    return np.where(local, "train" if train else "val", "test")


def refuse_crossing(samples: pd.DataFrame, by_patient: bool) -> None:
    for column in ("patient", "copies") if by_patient else ("copies",):
        known = samples[samples[column] != ""]
        crossing = known[known.groupby(column)["split"].transform("nunique") > 1]
        if crossing.empty:
            continue
        if column == "patient":
            splits_of = crossing.groupby("patient")["split"].agg(lambda names: " and ".join(sorted(set(names))))
            cause = "Patients cross the ready-made splits: " + format_list(f"{p} ({s})" for p, s in splits_of.items())
        else:
            copies = crossing.groupby("copies")["id"].agg(lambda ids: format_list(ids, 3, " = "))
            cause = f"Copies of one sample lie in different ready-made splits: {format_list(copies, 3, '; ')}"
        raise UserError(
            f"{cause}. The test score would be too high. Move each into one split, or let giemsa split the data."
        )


def require_every_class(samples: pd.DataFrame, names: list[str], by_patient: bool = True) -> None:
    labels, split = samples["label"].to_numpy(), samples["split"].to_numpy()
    for label in sorted(set(labels)):
        if absent := [name for name in names if name not in split[labels == label]]:
            groups = linked_groups(samples, by_patient)
            raise UserError(
                f"Too few patients: class '{label}' comes from {len(set(groups[labels == label]))}, which leaves "
                f"{' and '.join(absent)} without it. Each of {', '.join(names)} needs its own patients of every "
                "class, and patients who share a copied sample count as one."
            )

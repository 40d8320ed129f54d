import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from giemsa.datamodules.splits import assign_splits
from giemsa.errors import UserError
from tests.helpers import loaded_images

SHARES = {"train": 0.7, "val": 0.15, "test": 0.15}
seeds = st.integers(0, 10_000)


def cohort(seed, patients=60, copies=4):
    """Uneven patients, a quarter of them healthy, with a few images shared between patients."""
    random = np.random.default_rng(seed)
    patient = np.repeat(np.arange(patients), random.integers(10, 120, patients))
    infected = (random.random(len(patient)) < 0.6) & (patient % 4 > 0)
    digest = np.arange(len(patient))
    digest[random.choice(len(digest), copies)] = random.choice(len(digest), copies)
    columns = {"id": np.arange(len(patient)), "patient": patient, "label": infected, "copies": digest}
    return pd.DataFrame(columns).astype(str).assign(split="")


@given(seeds)
def test_patients_and_copies_stay_together_and_classes_balance(seed):
    samples = cohort(seed)
    samples["split"] = assign_splits(samples, SHARES, seed)
    assert samples.groupby("patient")["split"].nunique().max() == 1
    assert samples.groupby("copies")["split"].nunique().max() == 1
    shares = pd.crosstab(samples["split"], samples["label"], normalize="columns")
    assert shares.sub(pd.Series(SHARES), axis=0).abs().to_numpy().max() < 0.02


def test_the_seed_alone_decides():
    first, again, other = (assign_splits(cohort(0), SHARES, seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert (first != other).mean() > 0.2


@pytest.mark.parametrize("folds", [2, 5])
def test_folds_test_every_patient_once(folds):
    samples = cohort(folds)
    splits = [assign_splits(samples, SHARES, 7, folds=folds, fold=fold) for fold in range(folds)]
    assert (sum(split == "test" for split in splits) == 1).all()
    for split in splits:
        assert split.groupby(samples["patient"]).nunique().max() == 1
        assert (split == "test").mean() == pytest.approx(1 / folds, abs=0.02)


def test_a_split_by_image_still_keeps_copies_together():
    samples = cohort(3, copies=500)
    samples["split"] = assign_splits(samples, SHARES, 3, by_patient=False)
    assert samples.groupby("patient")["split"].nunique().max() == 3
    assert samples.groupby("copies")["split"].nunique().max() == 1


@given(seeds)
def test_three_patients_of_each_class_are_enough(seed):
    samples = cohort(seed, patients=4, copies=0)
    assert pd.crosstab(assign_splits(samples, SHARES, seed), samples["label"]).to_numpy().min() > 0


def test_too_few_patients_are_named():
    with pytest.raises(UserError, match="Too few patients: class 'True' comes from 2"):
        assign_splits(cohort(0, patients=3, copies=0), SHARES, 0)


def test_a_missing_ready_made_split_is_taken_from_train():
    samples = cohort(1, copies=0)
    samples["split"] = np.where(samples["patient"].astype(int) < 10, "test", "train")
    split = assign_splits(samples, SHARES, 0)
    assert (split == "test").equals(samples["split"] == "test")
    assert set(split) == set(SHARES)


@pytest.mark.parametrize(("column", "message"), [("patient", "Patients cross"), ("copies", "Copies of one sample")])
def test_ready_made_splits_that_leak_are_refused(column, message):
    samples = cohort(1, copies=0)
    samples["split"] = np.where(samples["patient"].astype(int) < 10, "test", "train")
    samples.loc[0, column] = samples[column].iloc[-1]
    with pytest.raises(UserError, match=message):
        assign_splits(samples, SHARES, 0)


@pytest.mark.slow
def test_the_nih_cells(real_data):
    samples = loaded_images(real_data / "nih" / "cell_images").samples
    assert samples["patient"].equals(samples["id"].str.extract(r"/(C\d+)")[0].rename("patient"))
    assert samples["patient"].nunique() == 102
    assert samples["label"].value_counts().to_dict() == {"Uninfected": 7083, "Parasitized": 6075}
    assert samples.groupby("patient")["split"].nunique().max() == 1
    assert samples["split"].value_counts(normalize=True).to_dict() == pytest.approx(SHARES, abs=0.005)

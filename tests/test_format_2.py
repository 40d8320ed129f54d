"""What format version 2 stored, from drawn data, must open in every later release. Never regenerate it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from giemsa import checkpoint, load
from giemsa.commands.fit import open_session
from giemsa.commands.options import parse_options
from giemsa.lightning_modules import FieldClassifier, ThickClassifier
from giemsa.lightning_modules.fields.cell_finder import muon
from giemsa.migration import migrate_checkpoint
from giemsa.report.page import render_report
from giemsa.runtime.cache import key_of
from tests.helpers import FORMAT_2, best, giemsa, read_json, refusal

pytestmark = pytest.mark.usefixtures("no_plots")
DATA, EXPECTED = FORMAT_2 / "data", FORMAT_2 / "expected"
PHOTOGRAPHS = {"fields": "patients", "adapt": "patients", "cells": "patients", "thick_fields": "thick-patients"}
ANNOTATED = {"fields": "thin", "thick_fields": "thick"}


def assert_same_table(found, expected):
    """Another processor may round the last digit otherwise."""
    pd.testing.assert_frame_equal(pd.read_csv(found), pd.read_csv(expected), rtol=2e-3, atol=2e-3)


def assert_same_counts(found, expected):
    """Of two tables of patients. The result and its figures follow today's rules."""
    counted = ["fields", "red_cells", "white_cells", "infected", "fields_set_aside", "confirmed", "rejected"]
    pd.testing.assert_frame_equal(found[counted], expected[counted])
    assert list(found)[: expected.shape[1]] == list(expected)


@pytest.mark.parametrize("kind", PHOTOGRAPHS)
def test_a_released_checkpoint_counts_as_it_did_and_clears_nobody_on_two_small_fields(kind):
    giemsa(
        "diagnose", "--ckpt_path", best(FORMAT_2 / kind), "--data.path", DATA / PHOTOGRAPHS[kind], "--run_dir", "out"
    )
    assert_same_table("out/objects.csv", EXPECTED / f"{kind}-objects.csv")
    assert_same_counts(patients := pd.read_csv("out/patients.csv"), pd.read_csv(EXPECTED / f"{kind}-patients.csv"))
    # Only these two models were validated in the photographs' laboratory.
    detected = {"fields": ["ill"], "thick_fields": ["F", "V"]}.get(kind, [])
    assert (
        patients["result"].tolist() == np.where(patients["patient"].isin(detected), "detected", "inconclusive").tolist()
    )


def test_a_released_clinical_model_predicts_as_it_did():
    flags = ("--data.path", DATA / "rows.csv", "--explanations.samples", 0, "--run_dir", "out")
    giemsa("predict", "--ckpt_path", best(FORMAT_2 / "clinical"), *flags)
    assert_same_table("out/predictions.csv", EXPECTED / "clinical.csv")


@pytest.mark.parametrize("kind", [*PHOTOGRAPHS, "clinical"])
def test_a_released_run_folder_shows_its_results(kind):
    shutil.copytree(FORMAT_2 / kind, "run")
    start = ["--ckpt_path", str(best(FORMAT_2 / "fields"))] if kind == "adapt" else []
    results = open_session(
        parse_options("fit", ["--config", "run/config.yaml", *start, "--run_dir", "run"])
    ).job.results()
    split, scores = min(read_json("run/metrics.json").items())
    assert results.metrics[split]["sensitivity"] == scores["sensitivity"]
    assert results.verdict.headline[:20] in render_report(results)


@pytest.mark.parametrize("kind", ANNOTATED)
def test_a_released_run_of_whole_fields_is_finished_and_its_test_repeats(kind):
    shutil.copytree(FORMAT_2 / kind, "run")
    moved = ("--data.path", DATA / ANNOTATED[kind])
    assert "This run is finished" in giemsa("fit", "--config", "run/config.yaml", *moved, "--run_dir", "run")
    giemsa("test", "--ckpt_path", best("run"), *moved, "--data.own_split", "true", "--run_dir", "out")
    now, then = (read_json(run, "metrics.json")["test"] for run in ("out", "run"))
    assert now["confusion"] == then["confusion"]
    assert now["average_precision"]["value"] == pytest.approx(then["average_precision"]["value"], abs=0.005)


@pytest.mark.parametrize("corrections", [DATA / "corrections.csv", "null"], ids=["given", "kept"])
def test_a_released_diagnose_folder_runs_again_with_its_review(corrections):
    state = read_json(shutil.copytree(FORMAT_2 / "diagnose", "run"), "run.json")
    # A folder knows its photographs by their path, and they have moved since.
    state["identity"]["data"] = key_of(str(DATA / "patients"))
    Path("run/run.json").write_text(json.dumps(state))
    flags = ("--data.path", DATA / "patients", "--data.controls", DATA / "controls", "--run_dir", "run")
    flags += ("--ckpt_path", best(FORMAT_2 / "fields"), "--data.corrections", corrections)
    giemsa("diagnose", "--config", "run/config.yaml", *flags)
    for name in ("objects", "controls"):
        assert_same_table(f"run/{name}.csv", FORMAT_2 / "diagnose" / f"{name}.csv")
    assert_same_counts(pd.read_csv("run/patients.csv"), pd.read_csv(FORMAT_2 / "diagnose/patients.csv"))
    assert pd.read_csv("run/patients.csv")[["confirmed", "rejected"]].sum().tolist() == [2, 1]
    assert not Path("run/earlier").exists()


@pytest.mark.slow
def test_an_unfinished_released_run_of_thick_smears_resumes():
    shutil.copytree(FORMAT_2 / "unfinished-thick", "run")
    flags = ("--data.path", DATA / "thick", "--trainer.callbacks", "null", "--run_dir", "run")
    assert "Resuming" in giemsa("fit", "--config", "run/config.yaml", *flags)
    found, expected = pd.read_csv("run/history.csv"), pd.read_csv(EXPECTED / "unfinished-thick-history.csv")
    losses = ["train_loss", "val_loss"]
    pd.testing.assert_frame_equal(found[losses], expected[losses], rtol=2e-3)
    assert read_json("run/run.json")["finished"]


@pytest.mark.slow
def test_an_unfinished_released_run_with_drawn_fields_resumes_but_only_on_its_own_data():
    shutil.copytree(FORMAT_2 / "unfinished-thin", "run")
    command = ("fit", "--config", "run/config.yaml", "--trainer.callbacks", "null", "--run_dir", "run")
    boxes = shutil.copytree(DATA / "thin", Path("changed")) / "boxes.csv"
    boxes.write_text(boxes.read_text().replace(",infected,", ",rbc,", 1))
    assert "data differs" in refusal(*command, "--data.path", "changed")
    before = pd.read_csv("run/splits.csv").dropna()
    assert "Resuming" in giemsa(*command, "--data.path", DATA / "thin")
    pd.testing.assert_frame_equal(pd.read_csv("run/splits.csv").dropna(), before)
    assert len(pd.read_csv("run/history.csv")) == 6
    assert read_json("run/metrics.json")["test"]["average_precision"]["value"] > 0.8


def test_a_released_finder_keeps_its_momentum():
    stored = checkpoint.load(FORMAT_2 / "unfinished-thick/checkpoints/last.ckpt")
    (saved,) = stored["optimizer_states"]
    momenta = {number: state["momentum"].clone() for number, state in saved["state"].items() if "momentum" in state}
    kernels = {number: torch.zeros_like(momentum) for number, momentum in momenta.items()}
    groups = [[kernels.get(number, torch.zeros(1)) for number in group["params"]] for group in saved["param_groups"]]
    optimizer = muon([{"params": group} for group in groups], 1e-3, 0)
    optimizer.load_state_dict(migrate_checkpoint(stored)["optimizer_states"][0])
    for kernel in kernels.values():
        kernel.grad = torch.zeros_like(kernel)
    optimizer.step()
    assert kernels
    for number, kernel in kernels.items():
        torch.testing.assert_close(optimizer.state[kernel]["momentum_buffer"], 0.9 * momenta[number], atol=0, rtol=1e-5)


@pytest.mark.parametrize(("kind", "photographs"), [("fields", "thin/nlm/C39"), ("thick_fields", "thick/lacuna/images")])
def test_real_photographs_get_the_scores_that_the_release_gave(real_data, kind, photographs):
    reader = load(best(FORMAT_2 / kind))
    found = [reader.read(path) for path in sorted((real_data / photographs).iterdir())[:3]]
    sums = [[len(table), table["x"].sum(), table["probability"].sum(), table["infected"].sum()] for table in found]
    assert sums == [pytest.approx(field, rel=1e-3) for field in read_json(EXPECTED, "real.json")[kind]]


@pytest.mark.parametrize(("kind", "model"), [("fields", FieldClassifier), ("thick_fields", ThickClassifier)])
def test_a_released_model_opens_from_python_and_is_saved_in_todays_format(kind, model):
    opened = model.load_from_checkpoint(best(FORMAT_2 / kind))
    stored = checkpoint.load(best(FORMAT_2 / kind))
    assert opened.fingerprint == checkpoint.fingerprint_of(stored)
    (_, _), (missed, found) = stored["giemsa"]["card"]["metrics"]["val"]["confusion"]
    assert (opened.operating_point.found, opened.operating_point.infected) == (found, found + missed)
    assert opened.operating_point.white_cell_floor == stored["giemsa"]["model"].get("white_cell_floor", 0)
    # As one that was trained from Python, which has no config to name its class.
    opened.run_config = {}
    checkpoint.save(opened.to_checkpoint(), Path("again.ckpt"))
    again = load("again.ckpt").model
    assert (type(again), again.operating_point) == (model, opened.operating_point)


def test_a_released_config_leaves_the_threshold_unset():
    shutil.copytree(FORMAT_2 / "thick_fields", "run")
    assert "threshold: 0.5" in Path("run/config.yaml").read_text()
    session = open_session(parse_options("fit", ["--config", "run/config.yaml", "--run_dir", "new"]))
    assert session.settings["evaluation"]["threshold"] is None

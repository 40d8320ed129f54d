import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from giemsa import checkpoint
from giemsa.fields.drawing import DrawnField
from giemsa.fields.network import load_finder, shipped_finder
from giemsa.fields.objects import BOX, RED_CELL, WHITE_CELL
from giemsa.jobs.finder.job import compare_with_truth
from tests.helpers import best, giemsa, read_json, refusal, weights

FEW = ("--config", "finder", "--data.fields", 32, "--data.held_out", 12, "--data.batch_size", 4)


@pytest.fixture(scope="session")
def finder_run(shared):
    return shared("finder", lambda run: giemsa("fit", *FEW, "--trainer.max_epochs", 5, "--run_dir", run))


def test_the_preset_learns_and_writes_weights_in_the_form_that_ships(finder_run):
    losses = pd.read_csv(finder_run / "history.csv")["val_loss"]
    assert losses.iloc[-1] < 0.7 * losses.iloc[0]
    trained = weights(finder_run, "best")
    for name, values in load_finder(finder_run / "finder.pt").state_dict().items():
        torch.testing.assert_close(values, trained[f"network.{name}"], rtol=1e-3, atol=1e-4)
    splits = pd.read_csv(finder_run / "splits.csv")
    assert splits["split"].value_counts().to_dict() == {"train": 32, "val": 12, "test": 12}
    assert splits["digest"].is_unique
    assert "These fields are synthetic" in (finder_run / "report.html").read_text()
    assert Image.open(finder_run / "plots" / "overlay.png").width > 1000


def test_the_job_scores_the_shipped_weights_highly(finder_run, tmp_path):
    stored = torch.load(best(finder_run), weights_only=True)
    stored["state_dict"] = {f"network.{name}": values for name, values in shipped_finder().state_dict().items()}
    checkpoint.save(stored, tmp_path / "shipped.ckpt")
    printed = giemsa("test", "--ckpt_path", tmp_path / "shipped.ckpt", "--run_dir", "scored")
    scores = read_json("scored", "metrics.json")["test"]
    assert min(scores["recall"]["value"], scores["precision"]["value"]) > 0.93
    assert f"found {scores['recall']['value']:.1%} of the red cells" in printed


def test_misses_phantoms_and_wrong_kinds_count_and_cut_cells_do_not():
    def cells(*rows):
        return pd.DataFrame([(x, y, 10.0, 10.0, kind) for x, y, kind in rows], columns=[*BOX, "kind"])

    truth = cells((20, 20, RED_CELL), (40, 20, RED_CELL), (60, 20, WHITE_CELL), (2, 50, RED_CELL))
    found = cells((21, 20, RED_CELL), (60, 20, RED_CELL), (70, 70, RED_CELL), (99, 50, RED_CELL))
    field = DrawnField(np.zeros(0), truth.assign(infected=[False, True, False, True]), np.ones((100, 100), bool))
    outcomes, missed = compare_with_truth(field, found)
    assert {name: met.tolist() for name, met in outcomes.items()} == {
        "recall": [True, False],
        "precision": [True, False, False],
        "infected_recall": [False],
        "white_cell_recall": [False],
        "white_cell_precision": [],
    }
    assert missed["x"].tolist() == [40, 60]


@pytest.mark.parametrize(
    ("flags", "message"),
    [(("--data.path", "."), "Leave out --data.path"), (("--model.kinds", "[parasite]"), "Drawn fields need")],
)
def test_what_drawn_fields_cannot_give_is_refused(flags, message):
    assert message in refusal("fit", *FEW, *flags, "--run_dir", "run")

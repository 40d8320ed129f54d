from pathlib import Path

import pytest

from giemsa import checkpoint
from tests.drawn_laboratory import TINY_FIELDS
from tests.helpers import giemsa, largest_gap, predictions, spawn, weights


def test_two_ranks_find_the_same_hard_cells_and_learn_the_same(laboratory):
    exact = ("--model.dropout", 0, "--finetuning.freeze_batchnorm", "true", "--optimizer", "SGD")
    stages = ("--data.cells_per_epoch", 80, "--finetuning.stages", "[{epochs: 2, lr: 1.0e-2, unfreeze: all}]")
    command = ("fit", *TINY_FIELDS, *exact, *stages, "--data.path", laboratory)
    giemsa(*command, "--run_dir", "one")
    spawn(*command, "--trainer.devices", 2, "--run_dir", "two")
    one, two = (checkpoint.load(Path(run, "checkpoints/last.ckpt"))["AnnotatedFields"] for run in ("one", "two"))
    assert len(one["hard_rows"]) > 20
    assert one == two
    assert largest_gap(weights("one"), weights("two")) < 1e-5
    assert predictions("two")["probability"].tolist() == pytest.approx(predictions("one")["probability"], abs=1e-3)

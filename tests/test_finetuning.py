import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from giemsa.callbacks import Stage
from giemsa.inputs import Purpose
from giemsa.runtime import cache
from tests.helpers import TINY, callback, giemsa, largest_gap, loaded_images, refusal, weights

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def fit(cells):
    return lambda *flags, run="run": giemsa(
        "fit", *TINY, "--data.path", cells / "manifest.csv", "--run_dir", run, *flags
    )


def stages(*entries):
    return ("--finetuning.stages", json.dumps(entries))


def moved(before, after):
    return {
        name.split(".")[2] if "backbone" in name else "head" for name in before if not before[name].equal(after[name])
    }


@pytest.mark.slow
def test_only_what_a_stage_unfreezes_moves_and_its_optimiser_is_fresh(fit):
    fit(*callback("Record"), "--finetuning.feature_cache", "false")
    record = torch.load("run/record-0.pt")
    start, _, after_first, _, after_second = record["states"]
    assert moved(start, after_first) == {"head"}
    assert moved(after_first, after_second) == {"head", "layer2"}
    steps = record["adam_steps"][1]
    assert record["adam_steps"] == [0, steps, 2 * steps, steps, 2 * steps]
    train = np.flatnonzero(pd.read_csv("run/splits.csv")["split"] == "train").tolist()
    assert sorted(record["rows"]) == [(epoch, row) for epoch in range(4) for row in train]


@pytest.mark.slow
def test_each_stage_starts_at_its_own_rate_and_last_ckpt_keeps_moving(fit):
    fit(
        *callback("ConstantLoss"),
        *stages({"epochs": 6, "lr": 1e-3}, {"epochs": 4, "lr": 1e-2}),
        "--finetuning.min_lr",
        5e-5,
    )
    history = pd.read_csv("run/history.csv")
    assert history["lr"].tolist() == pytest.approx([1e-3] * 3 + [1e-4] * 2 + [5e-5] + [1e-2] * 3 + [1e-3])
    assert history["stage"].tolist() == [1] * 6 + [2] * 4
    assert torch.load("run/checkpoints/last.ckpt")["epoch"] == 9
    assert largest_gap(weights("run", "best"), weights("run", "last")) > 0


@pytest.mark.parametrize("own", [True, False], ids=["patience", "EarlyStopping"])
@pytest.mark.slow
def test_a_stop_ends_the_stage_and_a_finished_run_takes_no_more_steps(fit, own):
    stage = {"epochs": 9, "lr": 1e-3, "patience": 1 if own else None}
    stopper = {"class_path": "EarlyStopping", "init_args": {"monitor": "val_loss", "patience": 1}}
    flags = (
        *callback("ConstantLoss"),
        *stages(stage, stage),
        *(() if own else ("--trainer.callbacks+", json.dumps(stopper))),
    )
    fit(*flags)
    before = weights("run")
    # As if it had been killed just before it was marked finished.
    Path("run/run.json").write_text(Path("run/run.json").read_text().replace('"finished": true', '"finished": false'))
    assert "Resuming" in fit(*flags)
    assert pd.read_csv("run/history.csv")["stage"].tolist() == [1, 1, 2, 2]
    assert largest_gap(before, weights("run")) == 0


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
@pytest.mark.parametrize(
    ("losses", "patience", "ends"),
    [
        ([3, 2, 2], 2, False),
        ([3, 2, 2, 2.5], 2, True),
        ([3, 3, 2, 2], 2, False),
        ([3, 2.99995], 1, True),
        ([3, None, None], 1, False),
        ([3, float("nan")], 1, True),
        ([3, 2], 0, False),
        ([3, 3, 3], None, False),
    ],
)
def test_patience_counts_the_validations_since_the_best(mode, sign, losses, patience, ends):
    epochs = [{} if loss is None else {"score": sign * loss} for loss in losses]
    model = SimpleNamespace(monitor="score", mode=mode)
    assert Stage(9, 0.1, patience=patience).is_out_of_patience(model, epochs) == ends


@pytest.mark.slow
def test_the_models_rate_scales_every_stage(fit):
    fit("--model.lr", 0.01)
    assert pd.read_csv("run/history.csv")["lr"].tolist() == pytest.approx([0.01, 0.01, 0.002, 0.002])


@pytest.mark.slow
def test_the_one_stage_overlay(fit):
    fit("--config", "one_stage", *callback("Record"))
    start, after_one, *_ = torch.load("run/record-0.pt")["states"]
    assert moved(start, after_one) == {"head", "layer2"}
    assert pd.read_csv("run/history.csv")["stage"].tolist() == [1] * 4


def test_an_unknown_layer_is_refused_before_training(fit, cells):
    flags = stages({"epochs": 1, "lr": 1e-3}, {"epochs": 1, "lr": 1e-3, "unfreeze": ["layer9"]})
    assert "layer1, layer2" in refusal("fit", *TINY, "--data.path", cells / "manifest.csv", *flags)


@pytest.mark.slow
def test_cached_features_give_the_same_training(fit, tiny_run):
    assert "Feature cache" not in fit("--finetuning.feature_cache", "false")
    cached, uncached = (pd.read_csv(Path(run) / "history.csv") for run in (tiny_run, "run"))
    pd.testing.assert_frame_equal(cached, uncached, atol=1e-5)
    assert largest_gap(weights(tiny_run), weights("run")) < 1e-4


@pytest.mark.slow
def test_the_cache_says_why_it_is_off(fit, monkeypatch):
    output = fit("--model.augmentation", '{"stain": 1}', "--trainer.max_epochs", 1)
    assert "Feature cache: off, since the augmentation" in output
    monkeypatch.setenv("GIEMSA_CACHE", "cache")
    monkeypatch.setattr(cache, "require_room", lambda *args: None)
    monkeypatch.setattr(cache, "SPARE_BYTES", 2**60)
    assert "more than is free" in fit("--trainer.max_epochs", 1, run="full")


def test_what_hits_and_misses_the_feature_cache(cells):
    import shutil

    from giemsa.datamodules import CellImages
    from giemsa.jobs.cells.feature_cache import Plan
    from giemsa.lightning_modules import ImageClassifier

    def folder(path=cells, seed=0, size=32, layer="layer2", precision="32-true", **data_settings):
        model = ImageClassifier("resnet10t", None, size)
        data = CellImages(str(Path(path, "manifest.csv")), **data_settings)
        data.load(model.inputs, Purpose.FIT)
        torch.manual_seed(seed)
        model.build(2, None)
        plan = Plan(model, data, [[model.network.backbone.get_submodule(layer)]], precision)
        return plan.store(plan.cuts[0]).folder

    shutil.copytree(cells, "copy")
    assert folder() == folder("copy") == folder(folds=3, fold=1, batch_size=5)
    Image.new("RGB", (50, 50), "red").save(next(Path("copy/Uninfected").iterdir()))
    others = [folder("copy"), folder(seed=1), folder(size=40), folder(layer="layer3"), folder(precision="bf16-mixed")]
    assert len({folder(), *others}) == 6


def test_the_same_weights_with_features_of_another_shape_miss_the_cache(cells):
    from giemsa.jobs.cells.feature_cache import Plan
    from giemsa.lightning_modules import ImageClassifier

    model = ImageClassifier("vit_tiny_patch16_224", None, 32)
    model.build(2, None)

    def store():
        plan = Plan(model, loaded_images(cells / "manifest.csv"), [[model.network.backbone.norm]], "32-true")
        return plan.store(plan.cuts[0])

    all_tokens = store()
    model.network.backbone.blocks[-1].register_forward_hook(lambda block, inputs, tokens: tokens[:, :1])
    one_token = store()
    assert (one_token.shape, all_tokens.shape) == ((1, 192), (5, 192))
    assert one_token.folder != all_tokens.folder


def test_a_killed_build_is_never_read():
    from giemsa.datamodules.images.feature_store import FeatureStore

    store, computed = FeatureStore(f"killed-{Path.cwd().name}", 150, 1, torch.zeros(2)), []

    def compute(rows, view):
        computed.append(rows[0])
        if len(computed) == 4:
            raise KeyboardInterrupt
        return torch.tensor(rows).float()[:, None].repeat(1, 2)

    with pytest.raises(KeyboardInterrupt):
        store.fill(compute, 32)
    store.fill(compute, 32)
    assert computed == [0, 32, 64, 96, 64, 96, 128]
    assert store(np.arange(150), None)["features"][:, 1].tolist() == list(range(150))

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from torch import nn

from giemsa.batches import to_images
from giemsa.datamodules import SyntheticCells
from giemsa.explain import GradCam, GradCamPlusPlus, IntegratedGradients, LayerCam, Lime, Shap, Subject, faithfulness
from giemsa.explain.grad_cam import find_layer
from giemsa.explain.method import blurred
from giemsa.inputs import Purpose
from giemsa.lightning_modules import ImageClassifier
from giemsa.lightning_modules.images.network import Network
from tests.helpers import best, giemsa, read_json

pytestmark = pytest.mark.usefixtures("no_plots")
METHODS = ("gradcam", "gradcam_plus_plus", "integrated_gradients", "shap", "lime")


@pytest.fixture(scope="module")
def demo(demo_run):
    """The demo's model, and one of its true positives."""
    model, data = ImageClassifier.load_from_checkpoint(best(demo_run)), SyntheticCells()
    data.load(model.inputs, Purpose.TEST)
    row = data.samples.index[data.samples["id"] == pd.read_csv(demo_run / "explanations/cases.csv")["id"][0]]
    subject = Subject(model.network, model.decision.scale, model.decision.shift, to_images(model.background))
    return subject, to_images(data.pixels.array[row])[0]


@pytest.fixture(scope="module")
def explained(shared, demo_run):
    flags = ("--explanations.samples", 30, "--explanations.methods")
    methods = [
        {"class_path": "giemsa.explain.GradCam"},
        {"class_path": "giemsa.explain.Shap", "init_args": {"samples": 32}},
        {"class_path": "giemsa.explain.Lime", "init_args": {"samples": 100}},
        {"class_path": "tests.probes.Darkness"},
        {"class_path": "tests.probes.Nothing"},
    ]
    return shared(
        "explained",
        lambda run: giemsa("explain", "--ckpt_path", best(demo_run), *flags, json.dumps(methods), "--run_dir", run),
    )


def correlation(first, second):
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_the_peak_lies_on_the_planted_parasite(demo_run, explained, method):
    folder = (demo_run if method in ("gradcam", "shap", "lime") else explained) / "explanations"
    cases = pd.read_csv(folder / "cases.csv").query("outcome == 'true positive'")
    truth = pd.read_csv(SyntheticCells().locate()).set_index("path")
    hits = []
    for case in cases.itertuples():
        values, parasite = np.load(folder / f"{case.case}.npz")[method], truth.loc[case.id]
        y, x = (np.argwhere(values == values.max()).mean(axis=0) + 0.5) / len(values)
        hits.append(np.hypot(x - parasite["parasite_x"], y - parasite["parasite_y"]) <= parasite["parasite_radius"])
    assert len(hits) >= 10
    assert np.mean(hits) >= 0.9


@pytest.mark.slow
def test_a_planted_shortcut_is_exposed(demo_run):
    flags = ("--data.corner_mark", "true", "--data.cells_per_patient", 20, "--data.batch_size", 16)
    flags += ("--finetuning.stages", "[{epochs: 3, lr: 3.0e-3, unfreeze: all, schedule: one_cycle}]")
    giemsa(
        "fit",
        "--config",
        "demo",
        *flags,
        "--model.augmentation.flips",
        "false",
        "--explanations.samples",
        6,
        "--run_dir",
        "run",
    )
    marked, honest = (read_json(run, "explanations/faithfulness.json") for run in ("run", demo_run))
    for method in ("gradcam", "shap", "lime"):
        values = np.load("run/explanations/case-001.npz")[method]
        assert np.argwhere(values == values.max()).mean(axis=0).max() < len(values) / 4
        # The random map's share is that of the area.
        assert marked[method]["outside_cell"] > marked["random"]["outside_cell"] + 0.1
        assert honest[method]["outside_cell"] < honest["random"]["outside_cell"] - 0.1
    assert "may have learned a shortcut" in Path("run/report.html").read_text()
    assert "may have learned a shortcut" not in (demo_run / "report.html").read_text()


@pytest.mark.slow
def test_good_maps_beat_the_random_one_and_useless_ones_are_marked(explained):
    measured, checks = (read_json(explained, "explanations", name) for name in ("faithfulness.json", "checks.json"))
    for method in METHODS:
        assert measured[method]["beats_random"]
        assert measured[method]["deletion_auc"] < measured["random"]["deletion_auc"]
        assert checks["randomisation"][method]["passes"]
    assert measured["nothing"]["beats_random"] is False
    assert not checks["randomisation"]["darkness"]["passes"]
    assert 0 < checks["stability"]["lime"]["rank_correlation"] < 1
    assert len(checks["agreement"]) == 21
    page = (explained / "report.html").read_text()
    assert 'Nothing<br><span class="flag">blank: it marks nothing</span><br><span class="flag">does not beat' in page


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ours", "theirs", "backbone"),
    [
        (GradCam, "GradCAM", "demo"),
        (GradCam, "GradCAM", "vit"),
        (GradCamPlusPlus, "GradCAMPlusPlus", "demo"),
        (LayerCam, "LayerCAM", "demo"),
    ],
)
def test_grad_cam_agrees_with_the_grad_cam_package(demo, ours, theirs, backbone):
    import pytorch_grad_cam

    subject, image = demo
    layer, reshape = subject.network.backbone.layer2, None
    if backbone == "vit":
        torch.manual_seed(0)
        vit = timm.create_model("vit_tiny_patch16_224", img_size=64, depth=2, num_classes=0)
        subject, layer = Subject(Network(vit, ([0.5] * 3, [0.5] * 3), 64, 3, 0.5)), vit.blocks[-1].norm1

        def reshape(tokens):
            return tokens[:, 1:].reshape(-1, 4, 4, tokens.shape[-1]).permute(0, 3, 1, 2)

    def log_odds(logits):
        return torch.logit(logits.double().softmax(dim=0)[1])

    with getattr(pytorch_grad_cam, theirs)(subject, [layer], reshape) as reference:
        expected = reference(image[None].clone().requires_grad_(), [log_odds])[0]
    assert correlation(ours(recentre=False).attribute(subject, image, 1, 0).map, expected) > 0.99


def test_grad_cam_peaks_where_the_unit_looks():
    backbone = nn.Sequential(nn.Conv2d(3, 1, 1, stride=8, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    nn.init.ones_(backbone[0].weight)
    network = Network(backbone, ([0.0] * 3, [1.0] * 3), 64, 2, 0)
    for weights in network.head.parameters():
        nn.init.constant_(weights, 0.01)
    image = torch.zeros(3, 64, 64)
    image[:, 16, 40] = 1
    assert np.unravel_index(GradCam().attribute(Subject(network), image, 1, 0).map.argmax(), (64, 64)) == (16, 40)


@pytest.mark.slow
def test_shap_agrees_with_the_shap_package(demo):
    import shap

    subject, image = demo
    subject = Subject(subject.network, subject.scale, subject.shift, subject.background[:3])
    explainer = shap.GradientExplainer(subject, subject.background)
    expected = explainer.shap_values(image[None], nsamples=300, rseed=0, ranked_outputs=1)[0][0, ..., 0]
    ours = Shap(samples=300).attribute(subject, image, 1, 0).raw
    assert correlation(ours, expected) > 0.95
    assert np.abs(ours).sum() == pytest.approx(np.abs(expected).sum(), rel=0.15)


@pytest.mark.slow
def test_integrated_gradients_add_up_to_the_change_in_log_odds(demo):
    subject, image = demo
    ends = subject.log_odds(torch.stack([image, blurred(image)]), 1)
    assert IntegratedGradients().attribute(subject, image, 1, 0).raw.sum() == pytest.approx(
        float(ends[0] - ends[1]), rel=0.03
    )


@pytest.mark.slow
def test_lime_equals_the_lime_package_on_every_call(demo):
    from lime.lime_image import LimeImageExplainer

    subject, image = demo
    method = Lime(samples=60, hide="black")
    segments = method.segments(image)

    def classify(images):
        return subject(torch.from_numpy(images).permute(0, 3, 1, 2)).softmax(dim=1).numpy()

    stock = LimeImageExplainer(random_state=3).explain_instance(
        image.permute(1, 2, 0).numpy(),
        classify,
        (1,),
        0,
        None,
        num_samples=60,
        segmentation_fn=lambda _: segments,
        random_seed=0,
    )
    expected = np.array([weight for _, weight in sorted(stock.local_exp[1])])[segments]
    for _ in range(2):
        assert method.attribute(subject, image, 1, 3).map == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_the_predicted_class_is_explained_and_grad_cam_is_never_negative(demo):
    subject, image = demo
    healthy, infected = (GradCam().attribute(subject, image, target, 0) for target in (0, 1))
    assert min(healthy.map.min(), infected.map.min()) >= 0
    assert healthy.raw.flat[infected.raw.argmax()] == 0


def test_the_fine_layer_is_the_deepest_that_can_show_a_ring():
    network = Network(timm.create_model("resnet10t", num_classes=0), ([0.5] * 3, [0.5] * 3), 96, 2, 0.5)
    assert find_layer(network, "fine", 96) is network.backbone.layer3
    assert find_layer(network, "last", 96) is find_layer(network, "fine", 224) is network.backbone.layer4


def test_the_curves_of_a_model_that_looks_at_one_pixel():
    class OnePixel(nn.Module):
        def forward(self, images):
            return torch.stack([torch.zeros(len(images)), (images[:, 0, 5, 5] - 0.5) * 100], dim=1)

    image = torch.zeros(3, 20, 20)
    image[:, 5, 5] = 1
    right, subject = image[0].numpy(), Subject(OnePixel())
    assert np.round(faithfulness.curves(subject, image, 1, right)).tolist() == [[1] + [0] * 20, [0] + [1] * 20]
    assert np.round(faithfulness.curves(subject, image, 1, -right)).tolist() == [[1] * 20 + [0], [0] * 20 + [1]]
    drops = [faithfulness.average_drop(subject, image, 1, relevance) for relevance in (right, 1 - right)]
    assert drops == pytest.approx([0, 1])


@pytest.mark.slow
def test_shaps_background_is_from_training_patients(demo_run):
    model, data = ImageClassifier.load_from_checkpoint(best(demo_run)), SyntheticCells()
    data.load(model.inputs, Purpose.TEST)
    training = {image.tobytes() for image in data.pixels.array[data.rows("train")]}
    assert sum(image.tobytes() in training for image in model.background.numpy()) == 50


@pytest.mark.slow
@pytest.mark.usefixtures("no_plots")
def test_each_map_explains_the_class_that_was_called(demo_run):
    methods = '[{"class_path": "tests.probes.Target"}]'
    giemsa(
        "test",
        "--ckpt_path",
        best(demo_run),
        "--explanations.methods",
        methods,
        "--explanations.samples",
        4,
        "--run_dir",
        "out",
    )
    cases = pd.read_csv("out/explanations/cases.csv")
    explained = [
        ["Uninfected", "Parasitized"][int(np.load(f"out/explanations/{case}.npz")["target"][0, 0])]
        for case in cases["case"]
    ]
    assert explained == cases["prediction"].tolist()
    assert len(set(explained)) == 2

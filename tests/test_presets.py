from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from lightning import Trainer
from PIL import Image

from giemsa import checkpoint
from giemsa.batches import DRAWS, to_images
from giemsa.commands.fit import open_session
from giemsa.commands.options import parse_options
from giemsa.commands.presets import overlays, presets
from giemsa.errors import UserError
from giemsa.explain import Subject
from giemsa.lightning_modules import ImageClassifier
from giemsa.lightning_modules.images.augmentation import Augmentation, Augmenter, flipped
from giemsa.lightning_modules.images.batch_norm import FrozenBatchNormAsAffine
from giemsa.lightning_modules.images.cut import IMAGES, Steps
from tests.helpers import giemsa, read_json, refusal

HEADS = {"xception": 2_099_201, "inception_resnet_v2": 1_574_913}
CENTRED = {"xception", "inception_resnet_v2", "inceptionv3", "vit"}
LARGE = {"xception", "inception_resnet_v2", "inceptionv3", "vgg19", "vit"}


# These take no single images, and have tests of their own.
OTHER_JOBS = ("clinical", "finder", "gauge", "fields", "thick_fields", "adapt")


@pytest.mark.parametrize(
    "preset",
    [
        pytest.param(name, marks=pytest.mark.slow) if name in LARGE else name
        for name in presets()
        if not name.startswith(OTHER_JOBS)
    ],
)
def test_every_preset_builds_trains_a_step_and_explains_a_cell(preset, cells):
    size = 107 if "ception" in preset else 64
    session = open_session(
        parse_options("fit", ["--config", preset, "--model.weights=none", f"--model.image_size={size}"])
    )
    model, finetuning = session.model, session.config_init.finetuning
    model.trainer = session.trainer
    torch.manual_seed(0)
    model.build(2, None)
    backbone = model.network.backbone
    assert model.network.mean.flatten().tolist() == pytest.approx(
        [0.5] * 3 if preset in CENTRED else [0.485, 0.456, 0.406]
    )
    if preset in HEADS:
        assert sum(weights.numel() for weights in model.network.head.parameters()) == HEADS[preset]

    pixels = np.stack([Image.open(path).resize((size, size)) for path in sorted(cells.glob("Parasitized/*"))[:2]])
    trained = [weights for module in finetuning.trained_modules(model)[-1] for weights in module.parameters()]
    backbone.requires_grad_(False)
    before = [weights.requires_grad_().detach().clone() for weights in trained]
    model.loss_weights = torch.ones(2)
    batch = {"label": torch.tensor([0, 1]), "weight": torch.ones(2), "scale": 0.5, "draws": torch.rand(2, DRAWS)}
    model.training_step({"pixels": torch.from_numpy(pixels), **batch}, 0).backward()
    torch.optim.Adam(trained, 1e-4).step()
    assert not all(map(torch.equal, trained, before))
    assert all(weights.grad is not None for weights in trained)

    images = to_images(pixels)
    model.eval()
    if (unfrozen := finetuning.stages[-1].unfreeze) != "all":
        steps = Steps(backbone, unfrozen)
        cut, inputs = steps.cut_before(trained), model.network.normalised(images)
        assert IMAGES < cut < steps.pooled
        with torch.no_grad():
            assert torch.equal(steps.run(steps.run(inputs, IMAGES, cut), cut, steps.pooled), backbone(inputs))

    subject = Subject(model.network, background=images[1:])
    for method in session.config_init.explanations.settings.methods:
        method.samples = 4
        maps = [
            method.attribute(subject, images[0], target, 0) for target in (0, 1)[: 2 if method.name == "gradcam" else 1]
        ]
        assert all(attribution.map.shape == (size, size) and np.isfinite(attribution.map).all() for attribution in maps)
        if method.name == "gradcam":
            assert maps[0].raw.shape[0] > 1
            assert max(attribution.map.max() for attribution in maps) > 0


@pytest.mark.parametrize("overlay", overlays())
def test_every_overlay_parses(overlay, capsys):
    with pytest.raises(SystemExit, match="0"):
        giemsa(
            "fit",
            "--config",
            {"clinical_study": "clinical", "from_scratch": "fields"}.get(overlay, "resnet18"),
            "--config",
            overlay,
            "--print_config",
        )


def test_synchronised_batch_norm_keeps_timms_fused_activations():
    model, images = ImageClassifier("mobilenetv2_050", None, 32), torch.rand(2, 3, 32, 32)
    model.build(2, None)
    model.trainer = Trainer(accelerator="cpu", devices=2, strategy="ddp", sync_batchnorm=True, logger=False)
    model.setup("test")
    before = model.eval().network.backbone(images)
    synchronised = model.trainer.strategy._layer_sync.apply(model).eval()
    assert isinstance(synchronised.network.backbone.bn1, torch.nn.SyncBatchNorm)
    assert torch.equal(synchronised.network.backbone(images), before)


def test_frozen_batch_norm_as_an_affine_map_has_the_same_values_and_gradients():
    layer, values = torch.nn.BatchNorm2d(3), torch.randn(4, 3, 5, 5, requires_grad=True)
    layer(values * 3 + 1)
    expected = layer.eval()(values)
    with FrozenBatchNormAsAffine():
        ours = layer(values)
    assert "BatchNorm" not in ours.grad_fn.name()
    assert torch.allclose(ours, expected, atol=1e-5)
    gradients = [torch.autograd.grad(output.square().sum(), [values, layer.weight]) for output in (ours, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_weights_come_from_a_file():
    source = timm.create_model("resnet10t")
    torch.save(source.state_dict(), "weights.pth")
    model = ImageClassifier("resnet10t", "weights.pth", 32)
    model.build(2, model.weights)
    assert model.network.backbone.layer1[0].conv1.weight.equal(source.layer1[0].conv1.weight)
    assert "weights.pth" not in repr(model.hparams)


@pytest.mark.usefixtures("no_plots")
@pytest.mark.slow
def test_whole_fields_of_thick_smears(tmp_path):
    random = np.random.default_rng(0)
    for folder in ("Thick_Infected", "Thick_Uninfected"):
        (tmp_path / "smears" / folder).mkdir(parents=True)
        for number in range(3):
            field = Image.fromarray(random.integers(255, size=(6, 8, 3), dtype=np.uint8)).resize((4032, 3024), 0)
            field.save(tmp_path / "smears" / folder / f"{folder[6]}{number}_field.jpg")
    flags = (
        "--model.weights",
        "none",
        "--model.image_size",
        128,
        "--trainer.max_epochs",
        1,
        "--explanations.samples",
        0,
    )
    giemsa("fit", "--config", "thick_smears", "--data.path", "smears", "--data.patient_pattern", "^(..)_", *flags)
    assert read_json("runs/thick_smears/summary.json")["classes"] == ["Thick_Uninfected", "Thick_Infected"]


def test_the_eight_views_are_the_squares_symmetries():
    image = np.arange(9.0).reshape(3, 3)
    ours = flipped(torch.tensor(image).expand(8, 1, 3, 3), torch.arange(8))
    expected = [np.rot90(side, turns) for side in (image, image.T) for turns in range(4)]
    assert sorted(view.flatten().tolist() for view in ours) == sorted(view.flatten().tolist() for view in expected)


def test_test_time_flips_make_a_turned_image_score_the_same():
    images = torch.rand(2, 3, 32, 32)
    for flips in (True, False):
        model = ImageClassifier("resnet10t", None, 32, test_time_flips=flips)
        model.build(2, None)
        assert torch.allclose(model.eval()(images), model(images.rot90(1, (2, 3))), atol=1e-6) == flips


def test_an_images_augmentation_does_not_depend_on_its_batch():
    augmenter = Augmenter(Augmentation(True, 0.2, 1, 0.5, 0.5, 0.03, 0.02), 32)
    images, draws = torch.rand(6, 3, 32, 32), torch.rand(6, DRAWS)
    original = images.clone()
    together = augmenter(images, draws)
    assert torch.allclose(together[4:], augmenter(images[4:], draws[4:]), atol=1e-5)
    assert not torch.allclose(together, images, atol=0.1)
    assert images.equal(original)


@pytest.mark.parametrize(
    ("backbone", "size", "unseen", "fitting"),
    [
        ("vit_small_patch14_dinov2", 96, "23%", (84, 98)),
        ("vit_tiny_patch16_224", 65, "3%", (64, 80)),
        ("convnext_atto", 66, "6%", (64, 68)),
        ("pit_ti_224", 68, "11%", (64, 72)),
    ],
)
def test_a_size_that_leaves_pixels_unseen_is_refused(cells, backbone, size, unseen, fitting):
    model = ("--model.backbone", backbone, "--model.image_size", size, "--model.drop_layers", "[]")
    message = refusal("check", "--config", "demo", "--data.path", cells / "manifest.csv", *model)
    assert f"never sees {unseen} of each image" in message
    assert "--model.image_size {} or {}.".format(*fitting) in message


@pytest.mark.slow
def test_the_studys_inception_may_lose_its_last_three_lines_at_224_px_but_not_at_96():
    ImageClassifier("inception_v3", None, 224).build(2, None)
    with pytest.raises(UserError, match="never sees 6%"):
        ImageClassifier("inception_v3", None, 96).build(2, None)


def test_a_model_that_was_trained_at_such_a_size_still_opens(monkeypatch):
    model, images = ImageClassifier("convnext_atto", None, 34), torch.rand(1, 3, 34, 34)
    with monkeypatch.context() as as_released:
        as_released.setattr("giemsa.lightning_modules.images.model.require_full_coverage", lambda *_: None)
        model.build(2, None)
    model.classes = ["healthy", "infected"]
    checkpoint.save(model.to_checkpoint(), Path("model.ckpt"))
    opened = ImageClassifier.load_from_checkpoint("model.ckpt")
    opened.build(2, None)
    assert torch.equal(opened.eval()(images), model.eval()(images))

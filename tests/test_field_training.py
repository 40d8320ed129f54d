"""What a model of whole fields is shown: the mix of sources, drawn parasites, and the faults of cameras."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.fft import dctn
from scipy.ndimage import center_of_mass, gaussian_filter

from giemsa.batches import DRAWS
from giemsa.datamodules.fields.cell_sampling import CellBatches, Mix, draw_epoch
from giemsa.datamodules.fields.sources import Origin
from giemsa.fields.drawing import fields, smear
from giemsa.fields.drawing.parasites import FORMS
from giemsa.fields.objects import centres
from giemsa.fields.stain import STANDARD_CELL, to_density, to_pixels
from giemsa.lightning_modules.images.augmentation import Augmentation, Augmenter
from giemsa.lightning_modules.images.camera_faults import CameraFaults

LUMA = np.array([0.299, 0.587, 0.114])


def samples(**counts):
    rows = [
        {"source": name, "group": name, "origin": Origin.DRAWN if name == "drawn" else Origin.GIVEN, "label": label}
        for name, count in counts.items()
        for label in ("infected", "uninfected") * count
    ]
    return pd.DataFrame(rows).assign(split="train", can_host=True, on_black=False, stage="", species="")


@pytest.mark.parametrize(("drawn", "share", "expected"), [(2500, 0.4, 0.4), (2500, 1.0, 50 / 80), (25, 0.4, 5 / 35)])
def test_drawn_cells_take_no_more_than_their_share_of_an_epoch(drawn, share, expected):
    table = samples(north=100, south=400, drawn=drawn)
    epoch = table.iloc[draw_epoch(table, [], 20_000, [0], Mix({}, share))]
    for _, own in epoch.groupby("label"):
        shares = own["source"].value_counts(normalize=True)
        assert shares["drawn"] == pytest.approx(expected, abs=0.02)
        assert shares["south"] / shares["north"] == pytest.approx(2, rel=0.1)


def test_only_a_cell_on_black_is_shown_with_more_contrast_and_only_in_training():
    density = torch.tensor(STANDARD_CELL).view(1, 3, 1, 1).repeat(2, 1, 32, 32)
    density[..., 15:17, 15:17] += 0.3
    density[..., :2, :] = 0
    pixels, draws = to_pixels(density), torch.full((2, DRAWS), 0.999)
    batches = CellBatches(None, samples(cells=1).assign(on_black=[True, False]), Mix({}), always_grafts=False)
    shown = batches.batch_of(pixels.copy(), np.arange(2), draws)["pixels"]
    change = to_density(shown.permute(0, 3, 1, 2) / 255) - density
    np.testing.assert_allclose(change[0, :, 16, 16], 0.6, atol=0.05)
    change[0, :, 15:17, 15:17] = 0
    assert change.abs().max() < 0.02
    np.testing.assert_array_equal(batches.batch_of(pixels.copy(), np.arange(2), None)["pixels"], pixels)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_parasite_stains_the_place_that_the_truth_gives(name, monkeypatch):
    form, middles = FORMS[name], []

    def paint(brush):
        before = brush.patch.canvas.amounts.copy()
        places = form.paint(brush)
        stain = (brush.patch.canvas.amounts - before)[1:].sum(axis=0).clip(min=0)
        middles.extend([center_of_mass(stain + 1e-12)[::-1] if len(places) == 1 else (np.nan, np.nan)] * len(places))
        return places

    monkeypatch.setattr(smear, "FORMS", {name: type(form)(**vars(form) | {"share": 1.0, "paint": paint})})
    truth = fields.draw_any_laboratory(0, 480, 48, 0.2).truth
    distances = pd.Series(np.linalg.norm(centres(truth) - middles, axis=1))[truth["shows"]].dropna()
    assert len(distances) >= 3
    assert distances.max() < 48 / 4


def through_a_camera(images, soft=1.0, shaken=1.0, coarse=1.0, over=1.0, compressed=1.0):
    """A draw of 0 gives a fault at its worst, and 1 none of it."""
    draws = iter([soft, shaken, coarse, over, compressed])
    return CameraFaults(images.shape[-1])(images, lambda low, high: torch.full((len(images), 1, 1, 1), next(draws)))


@pytest.mark.parametrize("size", [64, 44])
def test_a_cameras_faults_are_the_filters_that_they_are_named_for(size):
    images = 0.3 + 0.4 * torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    middle = (..., slice(13, -13), slice(13, -13))
    np.testing.assert_allclose(through_a_camera(images), images, atol=1e-3)
    for fault, spread in (("soft", (0.05, 0.05)), ("shaken", (0, 0.04))):
        expected = gaussian_filter(images.numpy(), (0, 0, *size * np.array(spread)))
        np.testing.assert_allclose(through_a_camera(images, **{fault: 0.0})[middle], expected[middle], atol=2e-3)
    coarse = through_a_camera(images, coarse=0.0).numpy()
    np.testing.assert_allclose(*(np.tensordot(LUMA, one, (0, 1)) for one in (coarse, images.numpy())), atol=2e-3)
    assert (coarse[:, 0] - coarse[:, 1]).std() < 0.3 * (images[:, 0] - images[:, 1]).std()
    clipped = through_a_camera(images, over=0.0) > images.amax(dim=(2, 3), keepdim=True) - 1e-3
    assert 0.1 < clipped.float().mean() < 0.4
    block = np.tensordot(LUMA, through_a_camera(images, compressed=0.0)[0, :, 8:16, 16:24], 1)
    steps = 0.05 * (1 + np.add.outer(range(8), range(8)) / 2)
    expected = dctn(np.tensordot(LUMA, images[0, :, 8:16, 16:24], 1), norm="ortho") / steps
    np.testing.assert_allclose(dctn(block, norm="ortho") / steps, expected.round(), atol=0.05)


def test_the_camera_goes_with_every_other_augmentation_and_spares_its_share():
    random = torch.Generator().manual_seed(0)
    images, draws = torch.rand(200, 3, 32, 32, generator=random), torch.rand(200, DRAWS, generator=random)
    others = {"flips": True, "zoom": 0.1, "stain": 1, "background": 0.5, "shading": 0.5, "blur": 0.01, "noise": 0.02}
    plain, faulty = (Augmenter(Augmentation(**others, camera=share), 32)(images, draws) for share in (0, 0.5))
    assert 0.35 < (plain != faulty).flatten(1).any(dim=1).float().mean() < 0.65

"""Attribution maps laid over their images."""

import io
from collections.abc import Mapping

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image
from scipy.ndimage import binary_dilation

from giemsa.explain import Attribution
from giemsa.runs.files import RunFiles

SIDE = 224
SIGNED_COLORMAP = "RdBu_r"


def save_case(
    files: RunFiles, case: str, pixels: np.ndarray, maps: Mapping[str, Attribution], colormap: str, opacity: float
) -> None:
    """Write the image, a picture for each method, and the raw attributions."""
    side = max(SIDE, len(pixels))
    image = Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC)
    pictures, arrays = {"image": image}, {}
    for name, attribution in maps.items():
        pictures[name] = overlay(image, attribution, colormap, opacity)
        arrays[name] = attribution.map
        if attribution.raw is not None:
            arrays[f"{name}_raw"] = attribution.raw
        if name == "shap" and attribution.raw is not None:
            magnitude = Attribution(np.abs(attribution.raw).mean(axis=0), signed=False)
            pictures["shap_magnitude"] = overlay(image, magnitude, colormap, opacity)
    for name, picture in pictures.items():
        picture.save(content := io.BytesIO(), "PNG", compress_level=3)
        files.write(files.explanations / f"{case}-{name}.png", content.getvalue())
    np.savez_compressed(content := io.BytesIO(), allow_pickle=False, **arrays)
    files.write(files.explanations / f"{case}.npz", content.getvalue())


def colour_stops(colormap: str) -> list[str]:
    return [to_hex(colormaps[colormap](position)) for position in np.linspace(0, 1, 11)]


def overlay(image: Image.Image, attribution: Attribution, colormap: str, opacity: float) -> Image.Image:
    if attribution.blank:
        return image
    resampling = Image.Resampling.BILINEAR if attribution.outline is None else Image.Resampling.NEAREST
    values = np.asarray(Image.fromarray(attribution.map.astype(np.float32)).resize(image.size, resampling))
    if attribution.signed:
        # On grey, since red for "speaks for it" would be lost on a pink cell.
        ground = np.asarray(image.convert("L").convert("RGB")) / 255 * 0.6 + 0.4
        values = values / np.abs(values).max()
        colours, cover = colormaps[SIGNED_COLORMAP](values / 2 + 0.5), np.sqrt(np.abs(values))[..., None] * 0.9
    else:
        ground = np.asarray(image) / 255
        colours, cover = colormaps[colormap]((values - values.min()) / np.ptp(values)), np.array(opacity)
    mixed = ground + cover * (colours[..., :3] - ground)
    if attribution.outline is not None:
        inside = np.asarray(Image.fromarray(attribution.outline).resize(image.size, Image.Resampling.NEAREST))
        mixed[binary_dilation(inside, iterations=2) & ~inside] = (1.0, 0.85, 0.0)
    return Image.fromarray((mixed * 255).round().astype(np.uint8))

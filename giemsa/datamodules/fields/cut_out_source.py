"""A source of cells that were cut out beforehand."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from giemsa.datamodules.fields.annotations.attributes import Label
from giemsa.datamodules.fields.annotations.class_meanings import require_meanings
from giemsa.datamodules.fields.annotations.meanings import IGNORED, INFECTED, UNINFECTED
from giemsa.datamodules.fields.examples import Examples
from giemsa.datamodules.fields.joined_pixels import PixelFile
from giemsa.datamodules.fields.sources import CellSource
from giemsa.datamodules.image_files import decode, resized
from giemsa.datamodules.images.cell_images import CellImages
from giemsa.datamodules.images.formats import UnreadableImage
from giemsa.datamodules.images.listing import list_images
from giemsa.datamodules.images.pixel_cache import checksums_of
from giemsa.errors import UserError, format_list
from giemsa.evaluation.image_content import CELLS, judge_content
from giemsa.fields.laboratories import CELL_COLOUR
from giemsa.fields.stain import cut_out_colours, lie_on_black, standard_cut_outs
from giemsa.runtime import cache

# Raise it when the same cut-outs would give other pixels.
_CUT_OUT_VERSION = 3
_CELLS_AT_ONCE = 256
_PICTURES_JUDGED, _JUDGED_SIZE = 12, 96
# With fewer, a patient's typical cell could be an infected one.
_FEWEST_FOR_A_STAIN = 5


def shows_single_cells(path: Path) -> bool:
    listing = list_images(path, labelled=False)
    names = listing.samples["file"][:: -(-len(listing.samples) // _PICTURES_JUDGED)].tolist()
    checksums_of(listing.source, names)
    try:
        pictures = [decode(listing.source.read(name)) for name in names]
    except UnreadableImage as error:
        raise UserError(f"One of {format_list(names, _PICTURES_JUDGED)} in {path} cannot be read: {error}.") from error
    pixels, sizes = [resized(picture, _JUDGED_SIZE) for picture in pictures], [picture.size for picture in pictures]
    return bool(np.isin(judge_content(np.array(pixels), np.array(sizes)), CELLS).mean() >= 0.5)


def cut_out_source(path: Path, name: str, examples: Examples, pattern: str | None) -> CellSource:
    images, labelled = CellImages(str(path), pattern), examples.purpose.needs_labels
    pictures = images.read_images(examples.inputs, labelled)
    images.samples, pixels = pictures, images.pixels.array
    counts = Counter(map(Label, pictures["label"] if labelled else ()))
    known = require_meanings(counts, examples.class_names, str(path), {})
    meanings = {label.name: meaning for label, meaning in known.items()}
    labels = {
        name: meaning.kind if meaning.kind in (INFECTED, IGNORED) else UNINFECTED for name, meaning in meanings.items()
    }
    patients = pictures["patient"]
    stands_alone = (patients == "") | (patients.groupby(patients).transform("size") < _FEWEST_FOR_A_STAIN)
    cells = pictures[["id", "digest"]].assign(
        stands_alone=stands_alone,
        picture=pictures.index,
        in_field=False,
        can_host=True,
        on_black=lie_on_black(pixels),
        found=True,
        label=pictures["label"].map(labels).fillna(""),
        stage=pictures["label"].map({name: meaning.stage for name, meaning in meanings.items()}).fillna(""),
        species=pictures["label"].map({name: meaning.species for name, meaning in meanings.items()}).fillna(""),
    )
    parts = [slice(start, start + _CELLS_AT_ONCE) for start in range(0, len(pixels), _CELLS_AT_ONCE)]

    def build(folder: Path) -> None:
        cache.require_room(pixels.nbytes, "The cache of cells")
        colours = pd.DataFrame(np.concatenate([cut_out_colours(pixels[part]) for part in parts]))
        typical = (
            colours.groupby(pictures["patient"]).transform("median").mask(stands_alone, colours, axis=0).to_numpy()
        )
        np.save(folder / "colours.npy", typical)
        with (folder / "pixels").open("wb") as output:
            for part in parts:
                output.write(standard_cut_outs(pixels[part], typical[part]).tobytes())

    key = cache.key_of(_CUT_OUT_VERSION, images.pixels.path.parent.name, pictures["patient"].tolist())
    entry = cache.built_once("fields", key, build)
    pictures = pictures.join(pd.DataFrame(np.load(entry / "colours.npy"), columns=CELL_COLOUR))
    file = PixelFile(entry / "pixels", *pixels.shape[:2])
    signatures = images.whole_signatures
    return CellSource(
        name, "cut-out cells", pictures, signatures, cells, file, images.notes, images.caveats, None, images
    )

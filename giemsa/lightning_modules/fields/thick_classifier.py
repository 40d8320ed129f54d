"""The model for thick smears, which has a finder of its own."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from giemsa.batches import FieldBatch, to_images
from giemsa.errors import UserError
from giemsa.fields.levelling import TILE_SIDE, WORKING_WIDTH, LevelledCrops, finder_input
from giemsa.fields.network import FinderNetwork
from giemsa.fields.objects import PARASITE
from giemsa.fields.scorer import FieldScorer
from giemsa.fields.screening import Screening
from giemsa.fields.targets import finder_loss
from giemsa.fields.thick import KINDS, ThickFilm, ThickFinder
from giemsa.lightning_modules.fields.cell_finder import finder_groups, muon
from giemsa.lightning_modules.fields.field_model import FAST_RATE, FieldModel
from giemsa.lightning_modules.fields.restaining import Restainer
from giemsa.lightning_modules.images.batch_norm import training_batch_norm
from giemsa.runtime import hardware

# The finder sees more of the surroundings and errs elsewhere, so its opinion is added to the classifier's.
_FINDER_WEIGHT = 3
# Below these log-odds, a place is scored in one orientation only.
_PLAINLY_NOTHING = -1.5


class ThickClassifier(FieldModel):
    """Finds parasites and white cells in thick smears, and names the parasites' species where its data did.

    Args:
        cell_width: Each field is resized, by its white cells, until a red cell would be this many pixels wide.
            Without it, every photograph is taken for the whole view of a 100x objective.
    """

    film: ThickFilm
    kinds = (PARASITE,)
    examples = "giemsa.datamodules.fields.thick_examples.ThickExamples"
    job = "giemsa.jobs.fields.thick_job.ThickJob"
    reviewed_job = "giemsa.jobs.fields.reviewed_thick_job.ReviewedThickJob"

    def __init__(self, cell_width: float | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if cell_width is not None and not 24 <= cell_width <= 64:
            raise UserError("--model.cell_width lies from 24 to 64.")
        self.hparams["cell_width"] = cell_width = cell_width and float(cell_width)
        self.film = ThickFilm(cell_width)
        self.tile_augmenter = Restainer(replace(self.augmenter.settings, flips=False, zoom=0), TILE_SIDE)

    @property
    def title(self) -> str:
        return f"a finder and {super().title}"

    def field_scorer(self) -> FieldScorer:
        classifier = replace(
            self.crop_classifier("species", "stage"), screening=Screening(flips_floor=_PLAINLY_NOTHING)
        )
        finder = ThickFinder(self.finder, self.test_time_flips)
        return FieldScorer(self.film, self.kinds, finder, LevelledCrops, classifier, _FINDER_WEIGHT)

    def training_step(self, batch: FieldBatch, batch_idx: int) -> Tensor:  # type: ignore[override]
        with hardware.autocast(self.device, None):
            tiles = to_images(batch["tiles"])
            inputs = finder_input(self.tile_augmenter(tiles, batch["draws"][-len(tiles) :]))
        with training_batch_norm(self.trainer):
            losses = finder_loss(self.finder(inputs), batch["objects"], WORKING_WIDTH, batch["annotated"])
        return super().training_step(batch, batch_idx) + losses.mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        rate = self.lr or self.default_lr
        others = [weights for name, weights in self.named_parameters() if not name.startswith("finder.")]
        groups = [*finder_groups(self.finder, FAST_RATE * rate), {"params": others, "use_fallback": True}]
        return muon(groups, rate, self.weight_decay)

    def _create_network(self, n_classes: int, weights: str | None) -> None:
        super()._create_network(n_classes, weights)
        if not hasattr(self, "finder"):
            self.finder = FinderNetwork(KINDS, WORKING_WIDTH)

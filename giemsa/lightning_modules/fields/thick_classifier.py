"""The model for thick smears: the classifier of whole fields, with a finder of its own."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import logit
from torch import Tensor
from torch.nn import functional

from giemsa.batches import FieldBatch, to_images
from giemsa.checkpoint import KEY, Checkpoint
from giemsa.errors import UserError
from giemsa.evaluation.decision import to_logits
from giemsa.fields.detection import read_maps, without_repeats
from giemsa.fields.network import SIDE_MULTIPLE, FinderNetwork, Maps
from giemsa.fields.objects import PARASITE, WHITE_CELL, centres
from giemsa.fields.targets import finder_loss
from giemsa.fields.thick import KINDS, TILE_SIDE, WORKING_WIDTH, finder_input, thick_crops
from giemsa.inputs import FieldInputs
from giemsa.lightning_modules.fields.field_classifier import FAST_RATE, FieldClassifier
from giemsa.lightning_modules.fields.muon import ConvolutionMuon
from giemsa.lightning_modules.fields.restaining import Restainer
from giemsa.lightning_modules.images.batch_norm import training_batch_norm
from giemsa.runtime import hardware
from giemsa.runtime.modes import evaluating, forward_only

# The finder proposes places from these scores on. The classifier judges the parasites among them.
_LEAST_SCORES = {PARASITE: 0.03, WHITE_CELL: 0.1}
# Two centres are one object when they are closer than this share of its width.
_SAME_OBJECT = 0.5
_CROPS_AT_ONCE = 32
_FINDER_WEIGHT = 3
# Below these log-odds, a place is scored in one orientation only.
_PLAINLY_NOTHING = -1.5


class ThickClassifier(FieldClassifier):
    """Finds parasites and white cells in thick smears, and names the parasites' species where its data did."""

    job = "giemsa.jobs.fields.thick_job.ThickJob"

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tile_augmenter = Restainer(replace(self.augmenter.settings, flips=False, zoom=0, shading=0), TILE_SIDE)
        # The finder's score from which a white cell counts; None until one is validated on boxed white cells.
        self.white_cell_floor: float | None = None

    @property
    def title(self) -> str:
        return f"a finder and {super().title}"

    @property
    def inputs(self) -> FieldInputs:
        return replace(super().inputs, is_thick=True)

    def ensemble_task(self) -> dict[str, object]:
        raise UserError("Each model of thick smears finds objects of its own, so their calls cannot be averaged.")

    def training_step(self, batch: FieldBatch, batch_idx: int) -> Tensor:  # type: ignore[override]
        with hardware.autocast(self.device, None):
            tiles = to_images(batch["tiles"])
            inputs = finder_input(self.tile_augmenter(tiles, batch["draws"][-len(tiles) :]))
        with training_batch_norm(self.trainer):
            losses = finder_loss(self.finder(inputs), batch["objects"], WORKING_WIDTH, batch["teaches"])
        return super().training_step(batch, batch_idx) + losses.mean()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        rate = self.lr or self.default_lr
        optimizer = ConvolutionMuon(self.finder, FAST_RATE * rate, self.weight_decay)
        others = [weights for name, weights in self.named_parameters() if not name.startswith("finder.")]
        optimizer.add_param_group({"params": others, "lr": rate})
        return optimizer

    def read_field(self, pixels: np.ndarray) -> pd.DataFrame:
        """What a levelled field may hold, in working pixels. A parasite has `log_odds`, and may have its species."""
        with evaluating(self), forward_only(self.device), hardware.autocast(self.device, None):
            parasites, white_cells = self._propose(pixels)
            log_odds, subtypes = [torch.empty(0)], [torch.empty(0, self.subtype_head.out_features)]
            for start in range(0, len(parasites), _CROPS_AT_ONCE):
                crops = thick_crops(pixels, centres(parasites)[start : start + _CROPS_AT_ONCE], self.image_size)
                scores = self.read_orientations(to_images(crops).to(self.device), _PLAINLY_NOTHING)
                log_odds.append(scores[0])
                subtypes.append(scores[1])
        called = {f"{kind}_called": names for kind, names in self.name_subtypes(torch.cat(subtypes)).items()}
        # The finder sees more of the surroundings and errs elsewhere, so its opinion is added.
        proposed = logit(parasites["score"].to_numpy().clip(max=0.95))
        parasites = parasites.assign(log_odds=torch.cat(log_odds).numpy() + _FINDER_WEIGHT * proposed, **called)
        return pd.concat([parasites, white_cells], ignore_index=True)

    def call_objects(self, objects: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """For what `read_field` gave: the probability of each parasite, and whether each object counts."""
        is_parasite = (objects["kind"] == PARASITE).to_numpy()
        probability = self.decision.probabilities(to_logits(objects["log_odds"].fillna(0)))[:, 1]
        is_white_cell = objects["score"].to_numpy() >= (
            np.inf if self.white_cell_floor is None else self.white_cell_floor
        )
        called = np.where(is_parasite, probability >= self.decision.threshold, is_white_cell)
        return np.where(is_parasite, probability, np.nan), called

    def _propose(self, pixels: np.ndarray) -> list[pd.DataFrame]:
        height, width = pixels.shape[:2]
        inputs = finder_input(to_images(pixels[None]).to(self.device))
        inputs = functional.pad(inputs, (0, -width % SIDE_MULTIPLE, 0, -height % SIDE_MULTIPLE))
        maps = self.finder(inputs)
        if self.test_time_flips:
            maps = Maps((maps.logits + self.finder(inputs.flip(2, 3)).logits.flip(2, 3)) / 2, maps.log_sizes)
        tables = []
        for index, kind in enumerate(KINDS):
            own = Maps(maps.logits[:, index : index + 1], maps.log_sizes)
            (peaks,) = read_maps(own, [kind], WORKING_WIDTH, _LEAST_SCORES[kind])
            tables.append(without_repeats(peaks[(peaks["x"] < width) & (peaks["y"] < height)], _SAME_OBJECT))
        return tables

    def restore(self, checkpoint: Checkpoint) -> None:
        if "white_cell_floor" not in checkpoint[KEY]["model"]:
            raise UserError("This checkpoint is for thin smears. Train on thick ones without --ckpt_path.")
        super().restore(checkpoint)

    def own_state(self) -> dict[str, Any]:
        return super().own_state() | {"white_cell_floor": self.white_cell_floor}

    def restore_own_state(self, state: dict[str, Any]) -> None:
        super().restore_own_state(state)
        self.white_cell_floor = state["white_cell_floor"]

    def _create_network(self, n_classes: int, weights: str | None) -> None:
        super()._create_network(n_classes, weights)
        if not hasattr(self, "finder"):
            self.finder = FinderNetwork(KINDS, WORKING_WIDTH)

"""Serving a stage from cached features, so that no frozen layer is computed twice."""

import hashlib
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from lightning import Trainer
from torch import Tensor, nn

from giemsa.batches import to_images
from giemsa.datamodules import CellImages
from giemsa.datamodules.images.feature_store import FeatureStore
from giemsa.lightning_modules import ImageClassifier
from giemsa.lightning_modules.images.augmentation import flipped
from giemsa.lightning_modules.images.cut import IMAGES, Steps
from giemsa.runtime import cache, hardware
from giemsa.runtime.modes import evaluating, forward_only
from giemsa.runtime.ranks import gather_from_ranks

# Raise it when the same key would stand for other features.
_FEATURES_VERSION = 1


class Unavailable(Exception):
    """Its message says why the cache is off."""


class Plan:
    """The cut of each stage, and the store of what crosses it."""

    def __init__(
        self, model: ImageClassifier, data: CellImages, trained: list[list[nn.Module]], precision: str
    ) -> None:
        backbone = model.network.backbone
        if all(backbone in modules for modules in trained):
            raise Unavailable("every layer trains")
        if (views := model.augmenter.settings.views) is None:
            raise Unavailable("the augmentation makes every image new; only flips can be cached")
        if model.device.type == "xla":
            raise Unavailable("it is not used on XLA")
        self.model, self.data, self.views, self.precision = model, data, views, precision
        names = {module: name for name, module in backbone.named_modules()}
        try:
            with evaluating(backbone):
                self.steps = Steps(backbone, [names[module] for modules in trained for module in modules])
        except Exception as error:  # Tracing runs the backbone's own code, which may raise anything.
            raise Unavailable(f"the backbone cannot be cut ({type(error).__name__})") from error
        self.cuts = [
            self.steps.cut_before([tensor for module in modules for tensor in module.parameters()])
            for modules in trained
        ]

    def store(self, cut: int) -> FeatureStore:
        weights = hashlib.sha256()
        for tensor in (self.model.network.mean, self.model.network.std, *self.steps.tensors_up_to(cut)):
            weights.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
        # The pixel cache's own key stands for the images' content, their order and their size.
        images = self.data.pixels.path.parent.name
        model = self.model
        architecture = (model.backbone_name, model.drop_layers, model.pooling, self.steps.names_up_to(cut))
        example = self.computer(cut)(np.zeros(1, dtype=int), 0)[0]
        # The steps' names do not say what their code does, and a shard of another shape would be read askew.
        form = (self.precision, self.model.device.type, tuple(example.shape), example.stride(), str(example.dtype))
        key = cache.key_of(_FEATURES_VERSION, images, self.views, architecture, weights.hexdigest(), form)
        return FeatureStore(key, len(self.data.samples), self.views, example)

    def computer(self, cut: int, source: tuple[int, FeatureStore] | None = None) -> Callable[[np.ndarray, int], Tensor]:
        """Computes features from the pixels, or from those of an earlier cut."""
        model = self.model

        def compute(rows: np.ndarray, view: int) -> Tensor:
            if source is None:
                images = to_images(self.data.pixels(rows, None)["pixels"].to(model.device))
                start, value = (
                    IMAGES,
                    model.network.normalised(flipped(images, torch.tensor(view, device=model.device))),
                )
            else:
                start, value = source[0], source[1].read(rows, np.full(len(rows), view)).to(model.device)
            autocast = hardware.autocast(model.device, hardware.autocast_dtype(self.precision))
            with forward_only(model.device), evaluating(self.steps.backbone), autocast:
                return self.steps.run(value, start, cut).cpu()

        return compute

    def stores_for(self, stage: int) -> dict[int, FeatureStore]:
        """The stage's store, after that of a later stage's earlier cut, from which it is cheap to derive."""
        if self.cuts[stage] == IMAGES:
            raise Unavailable("the first layer trains")
        earliest = min(cut for cut in self.cuts if cut != IMAGES)
        stores = {cut: self.store(cut) for cut in sorted({earliest, self.cuts[stage]})}
        if any(store.missing_bytes() and not cache.is_writable(store.folder) for store in stores.values()):
            raise Unavailable(f"{cache.cache_root()} cannot be written to; GIEMSA_CACHE moves it")
        return stores


def serve_stage(
    trainer: Trainer, model: ImageClassifier, data: CellImages, trained: list[list[nn.Module]], stage: int
) -> str:
    """Switch the data and the model to the stage's cached features, or back to pixels, and say which."""
    data.features = model.after_cut = None
    try:
        plan = Plan(model, data, trained, trainer.precision)
        stores = plan.stores_for(stage)
        cut = plan.cuts[stage]
        needed = [sum(store.missing_bytes() for store in stores.values()), stores[cut].missing_bytes()]
        room = gather_from_ranks(trainer, torch.tensor([float(cache.has_room(size)) for size in needed])).all(dim=0)
        if not room[1]:
            raise Unavailable(f"it needs {needed[1] / 1e9:.1f} GB more than is free; GIEMSA_CACHE moves it")
    except Unavailable as reason:
        return f"Feature cache: off, since {reason}."
    source = None
    for step, store in stores.items():
        if step == cut or room[0]:
            store.fill(plan.computer(step, source), data.batch_size, trainer.global_rank / trainer.world_size)
            source = (step, store)
    data.features, model.after_cut = stores[cut], partial(plan.steps.run, start=cut, stop=plan.steps.pooled)
    return f"Feature cache: on, {stores[cut].total_bytes / 1e6:,.0f} MB in {stores[cut].folder}"


def describe_cache(model: ImageClassifier, data: CellImages, trained: list[list[nn.Module]], precision: str) -> str:
    """What the first stage would build. It refuses a disk that lacks the room."""
    try:
        size = sum(store.missing_bytes() for store in Plan(model, data, trained, precision).stores_for(0).values())
    except Unavailable as reason:
        return f"Feature cache: off, since {reason}."
    cache.require_room(size, "The feature cache")
    in_fp32 = "" if precision == "32-true" else " in mixed precision, and up to twice that in fp32"
    return f"Feature cache: {size / 1e6:,.0f} MB to build{in_fp32}."

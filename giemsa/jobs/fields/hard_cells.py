"""Finding the healthy training cells that the model is most wrong about."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from giemsa.batches import to_images
from giemsa.datamodules.fields.annotated_fields import AnnotatedFields
from giemsa.datamodules.fields.annotations.meanings import UNINFECTED
from giemsa.lightning_modules.fields.field_model import FieldModel
from giemsa.runtime import hardware
from giemsa.runtime.modes import evaluating, forward_only
from giemsa.runtime.ranks import objects_from_ranks

# Of each source: the small network picks the first share, and the large one the second among those.
_SUSPECT_SHARE, _HARD_SHARE = 0.12, 0.4
_FEWEST = 24


def find_hard_rows(model: FieldModel, data: AnnotatedFields) -> list[int]:
    """All ranks share the work. The most suspect of curated cut-outs are wrong labels, so fields go first."""
    healthy = data.samples[(data.samples["split"] == "train") & (data.samples["label"] == UNINFECTED)]
    healthy = healthy[healthy["in_field"]] if healthy["in_field"].any() else healthy
    stages = ((model.screen, _SUSPECT_SHARE), (lambda images: model.network(images)[:, 1], _HARD_SHARE))
    for score, share in stages:
        ranked = healthy.loc[rank_cells(model, data, healthy.index, score).index]
        by_source = ranked.groupby("source")
        healthy = ranked[by_source.cumcount() < (share * by_source["source"].transform("size")).clip(lower=_FEWEST)]
    return sorted(healthy.index.tolist())


def rank_cells(
    model: FieldModel, data: AnnotatedFields, rows: pd.Index, score: Callable[[Tensor], Tensor]
) -> pd.Series:
    """Their scores by row, from the highest down."""
    precision, parts = hardware.autocast_dtype(model.trainer.precision), []
    for batch in data.loader(rows.to_numpy()):
        with evaluating(model), forward_only(model.device), hardware.autocast(model.device, precision):
            scores = score(to_images(batch["pixels"].to(model.device)))  # type: ignore[typeddict-item]
        parts.append(torch.stack([batch["row"].float(), scores.cpu()], dim=1)[batch["weight"] > 0])
    scored, suspicion = torch.cat(objects_from_ranks(model.trainer, torch.cat(parts))).numpy().T
    return pd.Series(suspicion, scored.astype(int)).iloc[np.lexsort((scored, -suspicion))]

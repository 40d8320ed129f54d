"""The head's features in two dimensions."""

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

_FEWEST_SAMPLES = 5


def projections(samples: pd.DataFrame, features: np.ndarray) -> pd.DataFrame:
    """PCA and t-SNE coordinates, fitted for each split by itself."""
    table = samples[["id", "split", "label"]].assign(pca_x=np.nan, pca_y=np.nan, tsne_x=np.nan, tsne_y=np.nan)
    for split in table["split"].unique():
        chosen = (table["split"] == split).to_numpy()
        if len(np.unique(features[chosen], axis=0)) >= _FEWEST_SAMPLES:
            components = PCA(min(30, chosen.sum() - 1), random_state=0).fit_transform(features[chosen].astype(float))
            table.loc[chosen, ["pca_x", "pca_y"]] = components[:, :2]
            tsne = TSNE(perplexity=min(30, (chosen.sum() - 1) / 3), max_iter=500, random_state=0)
            table.loc[chosen, ["tsne_x", "tsne_y"]] = tsne.fit_transform(components / components.std())
    return table.dropna()

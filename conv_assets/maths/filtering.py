"""Feature selection for the interaction model: which user features may interact with the campaign's metadata."""

from functools import partial

import numpy as np
from scipy.special import xlogy

from conv_assets.maths import pooled_kernels
from conv_assets.maths.design import Design, DesignPiece

_SMOOTHING = 2.0


def _counts(piece: DesignPiece, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return pooled_kernels.slot_counts(piece.matrix, piece.sign, weight)


def interaction_scores(design: Design, training: np.ndarray, method: str) -> np.ndarray:
    """Score how much each sparse feature's conversion rate differs between campaigns.

    Args:
        design: The rows of all campaigns.
        training: (rows,). A mask of the rows to count.
        method: "deviance" compares the feature's converters in each campaign with the number that the feature's and
            the campaign's main effects predict. "kl" is the paper's Σ q_ic·log(q_ic / q_i), with q_ic the conversion
            rate of feature i in campaign c. It also rewards mere differences in the campaigns' base rates.

    Returns:
        (features,). Dense features, and those that no training row holds, get −∞.
    """
    weight = training.astype(np.float32)
    counted = design.engine.map(_counts, design.pieces, design.split_rows(weight))
    holders, converters = (np.concatenate(parts) for parts in zip(*counted, strict=True))
    totals = design.class_totals(weight)
    base_rate = np.repeat(totals[:, 1] / np.maximum(totals.sum(axis=1), 1), np.diff(design.slot_start))
    per_feature = partial(np.bincount, design.columns, minlength=design.features)
    all_holders = per_feature(holders)
    all_converters = per_feature(converters)
    tiny = 1e-12
    if method == "kl":
        rate = (all_converters / (all_holders + tiny))[design.columns]
        smoothed = (converters + _SMOOTHING * rate) / (holders + _SMOOTHING)
        scores = per_feature(xlogy(smoothed, smoothed / (rate + tiny)))
    else:
        expected = holders * base_rate + tiny
        scores = per_feature(xlogy(converters, converters / expected))
        scores = 2 * (scores - xlogy(all_converters, all_converters / (per_feature(expected) + tiny)))
    return np.where(all_holders > 0, scores, -np.inf)


def filter_features(design: Design, training: np.ndarray, keep: int, method: str, dense: int) -> np.ndarray:
    """Return the positions of the `dense` leading features and of the `keep` best sparse ones, ascending.

    `training` and `method` are those of `interaction_scores`.
    """
    scores = interaction_scores(design, training, method)[dense:]
    best = np.argsort(-scores, kind="stable")[:keep]
    return np.concatenate([np.arange(dense), dense + np.sort(best[np.isfinite(scores[best])])])

"""Fits one campaign against the stored pooled fit, and gives its results as arrays to store.

The arrays are:

- `MODEL scores`: the training examples' scores by every fit, (examples, fits).
- `MODEL later`: the later examples' scores by the early fit.
- `MODEL inner_auc`: for a linear model, the AUC that each fit's tuning saw.
- `own`: the campaign's own weights in the final fit of global+local.
- `cold_start`: the reported examples' scores by each of the `reported_fits` of global+local without this campaign.
- Those of `CampaignView.to_arrays`, which serve all models.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from conv_assets.maths.design import Rows
from conv_assets.maths.family import OWN, PARTS
from conv_assets.maths.folds import EARLY, FINAL, FITS, FOLDS
from conv_assets.maths.pooled import OwnPart, PooledFit, reported_fits
from conv_assets.maths.precision import SCORE_BITS, rounded
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.campaigns import CampaignView
from conv_assets.training.corpus import family
from conv_assets.training.pooled import Pooled
from conv_assets.training.tree_columns import tree_columns

POOLED_MODELS = (*PARTS, "trees")
Arrays = dict[str, np.ndarray]


class CampaignFitter:
    """Encodes one campaign's examples once, and fits as many of the `POOLED_MODELS` on them as are asked for."""

    def __init__(self, pooled: Pooled, campaign_id: str, view: CampaignView, seed_set: SeedSet) -> None:
        self.pooled = pooled
        self.campaign_id = campaign_id
        self.view = view
        self.seed_set = seed_set
        self.position = pooled.position(campaign_id)
        self.rows = view.rows(pooled.space.encode(seed_set), seed_set)
        self.later_rows = view.pairing.rows(pooled.space.encode(seed_set.later), seed_set.later.split.labels)

    def results(self, models: Iterable[str]) -> Arrays:
        """Return the arrays of the named models, as the module's docstring lists them."""
        arrays = self.view.to_arrays()
        for model in models:
            if model == "global_local":
                arrays |= self._global_local() | self._cold_start()
            elif model == "trees":
                arrays |= self._trees()
            else:
                arrays |= self._global_only(model)
        return arrays

    def _scores(self, rows: Rows, weights_by_fit: list[np.ndarray]) -> np.ndarray:
        weights = np.column_stack([self.view.without_strata(weights) for weights in weights_by_fit])
        return rounded(rows.scores(weights), SCORE_BITS)

    def _linear(self, model: str, weights_by_fit: list[np.ndarray], inner_auc: Sequence[float]) -> Arrays:
        return {
            f"{model} scores": self._scores(self.rows, weights_by_fit),
            f"{model} later": self._scores(self.later_rows, [weights_by_fit[EARLY]])[:, 0],
            f"{model} inner_auc": np.array(inner_auc),
        }

    def _trees(self) -> Arrays:
        columns = tree_columns(self.rows.dense, self.seed_set.likeness())
        later_columns = tree_columns(self.later_rows.dense, self.seed_set.later.likeness())
        scores = np.column_stack([trees.scores(columns) for trees in self.pooled.trees])
        return {
            "trees scores": rounded(scores, SCORE_BITS),
            "trees later": rounded(self.pooled.trees[EARLY].scores(later_columns), SCORE_BITS),
        }

    def _global_only(self, model: str) -> Arrays:
        fits = [self.pooled.fit(model, fit) for fit in FITS]
        inner_auc = [np.nan if self.position is None else fit.inner_auc[self.position] for fit in fits]
        return self._linear(model, [fit.part.weights(self.view.metadata) for fit in fits], inner_auc)

    def _tune(self, own_part: OwnPart, fits: list[PooledFit], offsets: np.ndarray) -> list[tuple]:
        """Return for each fit the shift of the prior scale of the campaign's own weights, and the AUC that it gave.

        A joint pooled fit has tuned the campaigns that it learned from. Any other is tuned here on each fold, and its
        final and early fits take the folds' mean.
        """
        if self.position is not None and self.pooled.settings.fit == "joint":
            return [(fit.scales.by_campaign[self.position], fit.inner_auc[self.position]) for fit in fits]
        by_fold = [
            own_part.tune(offsets[fold], fits[fold].scales.by_group[OWN], fold) for fold in range(FOLDS)
        ]
        mean = tuple(np.mean(by_fold, axis=0))
        return [by_fold[fit] if fit < FOLDS else mean for fit in FITS]

    def _global_local(self) -> Arrays:
        split = self.seed_set.split
        metadata = self.view.metadata
        own_part = OwnPart(family(self.pooled.space, metadata[None]), self.rows, split)
        fits = [self.pooled.fit("global_local", fit) for fit in FITS]
        global_weights = [fit.part.weights(metadata) for fit in fits]
        offsets = self.rows.scores(np.column_stack(global_weights)).T
        shifts, inner_auc = zip(*self._tune(own_part, fits, offsets), strict=True)
        own_weights = []
        for fit in FITS:
            scales = fits[fit].scales.by_group[OWN] + shifts[fit]
            own_weights.append(rounded(own_part.fit(offsets[fit], scales, split.training(fit), fit == FINAL)))
        weights = [global_weights[fit] + own_weights[fit] for fit in FITS]
        return self._linear("global_local", weights, inner_auc) | {"own": own_weights[FINAL]}

    def _cold_start(self) -> Arrays:
        """Score the reported examples as if the campaign were new. It is empty if the pooled fit lacks those fits."""
        withheld = self.seed_set.split.withheld
        parts = self.pooled.left_out(self.campaign_id, reported_fits(withheld))
        if not parts:
            return {}
        weights = [part.weights(self.view.metadata) for part in parts]
        if withheld:
            return {"cold_start": self._scores(self.later_rows, weights)[:, 0]}
        return {"cold_start": self._scores(self.rows, weights)}

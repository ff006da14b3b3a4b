"""Fits one campaign against the stored pooled fit, and gives its results as arrays to store.

The arrays are:

- `MODEL scores`: the training examples' scores by every fit, (examples, fits). See `folds.score_columns`.
- `MODEL later`: the later examples' scores by the early fit.
- `MODEL inner_auc`: for a linear model, the AUC that each fit's tuning saw.
- `own` and `early own`: the campaign's own weights in the final and the early fit of global+local.
- `cold_start`: the reported examples' scores by each of the `reported_fits` of global+local without this campaign.
  It is made only under `models.all_tests`.
- Those of `CampaignView.to_arrays`, which serve all models.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from conv_assets.maths.design import Rows
from conv_assets.maths.family import OWN, PARTS
from conv_assets.maths.folds import EARLY, FINAL, FITS, FOLDS, score_columns
from conv_assets.maths.pooled import OwnPart, PooledFit, reported_fits
from conv_assets.maths.precision import SCORE_BITS, rounded
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.campaigns import CampaignView
from conv_assets.training.corpus import family
from conv_assets.training.pooled import Pooled
from conv_assets.training.tree_columns import tree_columns

POOLED_MODELS = (*PARTS, "trees")
OWN_WEIGHTS = {FINAL: "own", EARLY: "early own"}
"""The name of the array of the campaign's own weights, by fit."""
Arrays = dict[str, np.ndarray]


class CampaignFitter:
    """Encodes one campaign's examples once, and fits as many of the `POOLED_MODELS` on them as are asked for."""

    def __init__(self, pooled: Pooled, campaign_id: str, view: CampaignView, seed_set: SeedSet) -> None:
        self.pooled = pooled
        self.campaign_id = campaign_id
        self.view = view
        self.seed_set = seed_set
        self.position = pooled.position(campaign_id)
        self.fits = seed_set.split.fits(pooled.settings.all_tests)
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

    def _pooled_fit_for(self, fit: int) -> int:
        """Return the pooled fit whose shared weights and trees go into this one of the campaign's fits.

        The pooled fit may lack the folds that a campaign added by a backfill is tested on. The early fit then stands
        in, unless it may have seen converters who are reported on. In that case the folds get no shared weights, which
        understates the AUC.
        """
        split = self.seed_set.split
        if fit in self.pooled.facts.fits:
            return fit
        return EARLY if split.withheld or not (split.labels & split.early).any() else fit

    def _global_weights(self, model: str, fits: Iterable[int]) -> dict[int, np.ndarray]:
        """Return β + D z of the named model, by fit."""
        return {
            fit: self.pooled.fit(model, self._pooled_fit_for(fit)).part.weights(self.view.metadata)
            for fit in fits
        }

    def _linear(
        self, model: str, weights_by_fit: dict[int, np.ndarray], inner_auc: Sequence[float]
    ) -> Arrays:
        scores = self._scores(self.rows, list(weights_by_fit.values()))
        return {
            f"{model} scores": score_columns(dict(zip(weights_by_fit, scores.T, strict=True))),
            f"{model} later": self._scores(self.later_rows, [weights_by_fit[EARLY]])[:, 0],
            f"{model} inner_auc": np.array(inner_auc),
        }

    def _trees(self) -> Arrays:
        trees = self.pooled.trees
        columns = tree_columns(self.view.encoder, self.rows.dense, self.seed_set.likeness())
        later_columns = tree_columns(self.view.encoder, self.later_rows.dense, self.seed_set.later.likeness())
        scores = score_columns({fit: trees[self._pooled_fit_for(fit)].scores(columns) for fit in self.fits})
        return {
            "trees scores": rounded(scores, SCORE_BITS),
            "trees later": rounded(trees[EARLY].scores(later_columns), SCORE_BITS),
        }

    def _global_only(self, model: str) -> Arrays:
        fits = [self.pooled.fit(model, fit) for fit in FITS]
        inner_auc = [np.nan if self.position is None else fit.inner_auc[self.position] for fit in fits]
        return self._linear(model, self._global_weights(model, self.fits), inner_auc)

    def _offsets(self, global_weights: dict[int, np.ndarray]) -> dict[int, np.ndarray]:
        """Return the training examples' scores by each of these weights, with the strata."""
        scores = self.rows.scores(np.column_stack(list(global_weights.values())))
        return dict(zip(global_weights, scores.T, strict=True))

    def _tune(self, own_part: OwnPart, fits: list[PooledFit]) -> list[tuple]:
        """Return for each fit the shift of the prior scale of the campaign's own weights, and the AUC that it gave.

        A joint pooled fit has tuned the campaigns that it learned from. Any other is tuned here on each fold, and its
        final and early fits take the folds' mean.
        """
        if self.position is not None and self.pooled.settings.fit == "joint":
            return [(fit.scales.by_campaign[self.position], fit.inner_auc[self.position]) for fit in fits]
        offsets = self._offsets(self._global_weights("global_local", range(FOLDS)))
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
        global_weights = self._global_weights("global_local", self.fits)
        offsets = self._offsets(global_weights)
        shifts, inner_auc = zip(*self._tune(own_part, fits), strict=True)
        own_weights = {}
        for fit in self.fits:
            scales = fits[fit].scales.by_group[OWN] + shifts[fit]
            own_weights[fit] = rounded(own_part.fit(offsets[fit], scales, split.training(fit), fit == FINAL))
        weights = {fit: global_weights[fit] + own_weights[fit] for fit in self.fits}
        stored_weights = {name: own_weights[fit] for fit, name in OWN_WEIGHTS.items()}
        return self._linear("global_local", weights, inner_auc) | stored_weights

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

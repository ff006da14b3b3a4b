"""One campaign's results under the pooled models, as arrays to store.

For each model they are `MODEL scores` (training examples, fits), the early fit's `MODEL later` and, if it is linear,
`MODEL inner_auc`. Global+local adds its final `own` weights, and `cold_start`: the reported examples' scores by
each of the `reported_fits` without this campaign. The campaign's `CampaignView.to_arrays` serve all models.
"""

from collections.abc import Iterable

import numpy as np

from conv_assets.maths.design import Rows
from conv_assets.maths.family import OWN, PARTS
from conv_assets.maths.folds import EARLY, FINAL, FITS, FOLDS
from conv_assets.maths.pooled import OwnPart, reported_fits
from conv_assets.maths.precision import SCORE_BITS, rounded
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.campaigns import CampaignView
from conv_assets.training.corpus import family
from conv_assets.training.pooled import Pooled
from conv_assets.training.tree_columns import tree_columns

POOLED_MODELS = (*PARTS, "trees")
Arrays = dict[str, np.ndarray]


class AgainstPool:
    """Encodes the campaign's examples once, for as many models as are asked for."""

    def __init__(self, pooled: Pooled, campaign_id: str, view: CampaignView, seed_set: SeedSet) -> None:
        self.pooled, self.campaign_id, self.view, self.seed_set = pooled, campaign_id, view, seed_set
        self.position = pooled.position(campaign_id)
        self.rows = view.rows(pooled.space.encode(seed_set), seed_set)
        self.later = view.pairing.rows(pooled.space.encode(seed_set.later), seed_set.later.split.labels)

    def results(self, models: Iterable[str]) -> Arrays:
        arrays, special = self.view.to_arrays(), {"global_local": self._global_local, "trees": self._trees}
        for model in models:
            arrays |= special[model]() if model in special else self._global_only(model)
        return arrays

    def _scores(self, rows: Rows, weights: list[np.ndarray]) -> np.ndarray:
        scores = rows.scores(np.column_stack([self.view.without_strata(each) for each in weights]))
        return rounded(scores, SCORE_BITS)

    def _linear(self, model: str, weights: list[np.ndarray], inner_auc: list[float]) -> Arrays:
        return {
            f"{model} scores": self._scores(self.rows, weights),
            f"{model} later": self._scores(self.later, [weights[EARLY]])[:, 0],
            f"{model} inner_auc": np.array(inner_auc),
        }

    def _trees(self) -> Arrays:
        columns = tree_columns(self.rows.dense, self.seed_set.likeness())
        later = tree_columns(self.later.dense, self.seed_set.later.likeness())
        return {
            "trees scores": rounded(
                np.column_stack([each.scores(columns) for each in self.pooled.trees]), SCORE_BITS
            ),
            "trees later": rounded(self.pooled.trees[EARLY].scores(later), SCORE_BITS),
        }

    def _global_only(self, model: str) -> Arrays:
        fits = [self.pooled.fit(model, fit) for fit in FITS]
        inner_auc = [np.nan if self.position is None else fit.inner_auc[self.position] for fit in fits]
        return self._linear(model, [fit.part.weights(self.view.metadata) for fit in fits], inner_auc)

    def _global_local(self) -> Arrays:
        split, metadata = self.seed_set.split, self.view.metadata
        own = OwnPart(family(self.pooled.space, metadata[None]), self.rows, split)
        fits = [self.pooled.fit("global_local", fit) for fit in FITS]
        bases = [fit.part.weights(metadata) for fit in fits]
        offsets = self.rows.scores(np.column_stack(bases)).T
        if self.position is not None and self.pooled.settings.fit == "joint":
            tuned = [(fit.scales.by_campaign[self.position], fit.inner_auc[self.position]) for fit in fits]
        else:
            tuned = [own.tune(offsets[fit], fits[fit].scales.by_group[OWN], fit) for fit in range(FOLDS)]
            tuned += [tuple(np.mean(tuned, axis=0))] * (len(FITS) - FOLDS)
        scales = [fit.scales.by_group[OWN] + shift for fit, (shift, _) in zip(fits, tuned, strict=True)]
        owns = [
            rounded(own.fit(offsets[fit], scales[fit], split.training(fit), fit == FINAL)) for fit in FITS
        ]
        weights = [base + each for base, each in zip(bases, owns, strict=True)]
        arrays = self._linear("global_local", weights, [auc for _, auc in tuned]) | {"own": owns[FINAL]}
        if strangers := self.pooled.left_out(self.campaign_id, reported_fits(split.withheld)):
            reported = self.later if split.withheld else self.rows
            scores = self._scores(reported, [part.weights(metadata) for part in strangers])
            arrays["cold_start"] = scores[:, 0] if split.withheld else scores
        return arrays

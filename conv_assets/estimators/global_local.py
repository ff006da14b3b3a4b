"""Many campaigns' linear models, fitted together, as a scikit-learn classifier."""

from collections.abc import Hashable, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from conv_assets.estimators.base import Binary, both_classes, for_solvers, one_of, random_folds
from conv_assets.maths.calibration import fit_intercept
from conv_assets.maths.design import Design, Rows
from conv_assets.maths.family import PARTS, Family
from conv_assets.maths.folds import FINAL
from conv_assets.maths.losses import LOSSES, VARIANCE_FACTOR
from conv_assets.maths.pooled import Pool

_TYPICAL_VARIANCE = np.array([[2.0], [0.5], [0.5]])
"""Of what β, D z and β_c add to the score of a typical row. Tuning starts from these."""


class GlobalLocalClassifier(Binary):
    """Many campaigns' linear models, fitted together: a row of campaign c scores b_c + x·(β + D z_c + β_c).

    β is shared, D carries what follows from a campaign's metadata z_c, and β_c is the campaign's own. Each has an L2
    penalty, tuned by 3-fold validation. A campaign that `fit` has not seen is scored by β + D z_c and the median
    intercept. See Liu, Pandey, Agarwal and Josifovski, "Finding the Right Consumer", WSDM 2012.

    Each row's campaign comes from `campaign_column`, which needs nothing more in a `Pipeline` or in `cross_val_score`,
    or from the argument `campaigns` of each method. With neither, all rows are of one campaign.

    Parameters
    ----------
    model : "global_local", "interaction" or "merge"
        The second has no β_c, and the third only β. Both weigh every campaign the same.
    loss : "logistic", "squared_hinge" or "hinge"
        Only the first has `predict_proba`.
    metadata : mapping or DataFrame, optional
        Each campaign's vector of numbers, by its label. One that is missing counts as the average campaign.
    campaign_column : int, optional
        The column of `X` that holds each row's campaign as a number. It is no feature.
    filter_features : int
        How many features D covers: those whose converters differ most between campaigns.
    random_state : int, RandomState or None
        Draws the folds.

    Attributes
    ----------
    campaigns_ : array of shape (campaigns,)
    coef_ : array of shape (campaigns, features)
    intercept_ : array of shape (campaigns,)
    classes_ : array of shape (2,)
    """

    def __init__(
        self,
        model: str = "global_local",
        loss: str = "logistic",
        metadata: Mapping[Hashable, ArrayLike] | pd.DataFrame | None = None,
        campaign_column: int | None = None,
        filter_features: int = 3000,
        random_state: Any = 0,
    ) -> None:
        self.model, self.loss, self.metadata = model, loss, metadata
        self.campaign_column, self.filter_features, self.random_state = (
            campaign_column,
            filter_features,
            random_state,
        )

    def _apart(
        self, matrix: sparse.csr_array, campaigns: ArrayLike | None
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """The features, and each row's campaign."""
        if self.campaign_column is None:
            labels = np.zeros(matrix.shape[0]) if campaigns is None else np.asarray(campaigns)
            if labels.shape != matrix.shape[:1] or pd.isna(labels).any():
                raise ValueError(f"campaigns must hold one label for each of the {matrix.shape[0]} rows.")
            return matrix, labels
        if campaigns is not None:
            raise ValueError("Give either campaign_column or campaigns, not both.")
        kept = np.ones(matrix.shape[1])
        kept[self.campaign_column] = 0
        return sparse.csr_array(matrix * kept), matrix @ (1 - kept)

    def _described(self, campaigns: np.ndarray) -> np.ndarray:
        """(campaigns, rank): z, centred and scaled over all the campaigns of `metadata`."""
        given = {} if self.metadata is None else self.metadata
        table = (
            given if isinstance(given, pd.DataFrame) else pd.DataFrame(list(given.values()), list(given))
        ).astype(float)
        centred = table - table.mean()
        spread = np.sqrt(np.square(centred).sum(axis=1).mean()) if table.size else 0
        return (centred / (spread or 1)).reindex(campaigns).fillna(0).to_numpy()

    def fit(self, X: Any, y: ArrayLike, campaigns: ArrayLike | None = None) -> Self:
        """`X` is (rows, features), sparse or dense, and `y` has two classes."""
        one_of("model", self.model, PARTS)
        one_of("loss", self.loss, LOSSES)
        matrix, labels = self._training(X, y)
        matrix, owners = self._apart(matrix, campaigns)
        self._by_argument = campaigns is not None
        matrix, random = for_solvers(matrix), check_random_state(self.random_state)
        self.campaigns_, codes = np.unique(owners, return_inverse=True)
        rows = [Rows.of(matrix[codes == c], labels[codes == c]) for c in range(len(self.campaigns_))]
        spread = (
            matrix.power(2).sum(dtype=float) / len(labels) - np.square(matrix.mean(axis=0, dtype=float)).sum()
        )
        variance = _TYPICAL_VARIANCE / max(spread, 1e-6) * VARIANCE_FACTOR[self.loss]
        metadata, groups = self._described(self.campaigns_), np.zeros(matrix.shape[1], int)
        family = Family(
            groups, 0, np.log(variance), metadata, LOSSES[self.loss], filter_size=self.filter_features
        )
        pool = Pool(family, rows.__getitem__, [random_folds(each.labels, random) for each in rows])
        scales, design = pool.tune([self.model])[self.model, FINAL][0], Design.of(rows)
        objective = family.objective(self.model, design, scales, np.ones(len(labels), bool))
        point = family.solve(objective)
        self._global = objective.global_part(point.theta)
        shared = np.array([self._global.weights(z) for z in metadata], float)
        self.coef_, self.intercept_ = shared + objective.own_matrix(point.theta).toarray(), point.intercepts
        if self.loss == "logistic":  # merge and interaction balance the classes, and a campaign may lack one
            rates = [(each.labels.sum() + labels.mean()) / (len(each.labels) + 1) for each in rows]
            scores = [each.sparse @ weights for each, weights in zip(rows, self.coef_, strict=True)]
            self.intercept_ = np.array(
                [fit_intercept(s, np.ones(len(s)), r) for s, r in zip(scores, rates, strict=True)]
            )
        return self

    def decision_function(self, X: Any, campaigns: ArrayLike | None = None) -> np.ndarray:
        """Each row's score on its campaign: under the logistic loss, the log-odds of being a converter."""
        check_is_fitted(self)
        if self._by_argument and campaigns is None:
            raise ValueError(
                "The model was fitted with campaigns, so it needs them here too. Or use campaign_column."
            )
        matrix, owners = self._apart(sparse.csr_array(self._rows(X)), campaigns)
        (wanted, codes), scores = np.unique(owners, return_inverse=True), np.zeros(len(owners))
        places = pd.Index(self.campaigns_).get_indexer(wanted)
        for code, (place, z) in enumerate(zip(places, self._described(wanted), strict=True)):
            weights = self.coef_[place] if place >= 0 else self._global.weights(z)
            intercept = self.intercept_[place] if place >= 0 else np.median(self.intercept_)
            scores[codes == code] = matrix[codes == code] @ weights + intercept
        return scores

    @available_if(lambda self: self.loss == "logistic")
    def predict_proba(self, X: Any, campaigns: ArrayLike | None = None) -> np.ndarray:
        return both_classes(self.decision_function(X, campaigns))

    def predict(self, X: Any, campaigns: ArrayLike | None = None) -> np.ndarray:
        converts = self.decision_function(X, campaigns) > 0
        return self.classes_[converts.astype(int)]

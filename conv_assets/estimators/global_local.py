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

from conv_assets.estimators.base import (
    BinaryClassifier,
    check_option,
    class_probabilities,
    for_solvers,
    random_folds,
)
from conv_assets.maths.calibration import fit_intercept
from conv_assets.maths.design import Design, Rows
from conv_assets.maths.family import PARTS, Family
from conv_assets.maths.folds import FINAL
from conv_assets.maths.losses import LOSSES, VARIANCE_FACTOR
from conv_assets.maths.pooled import Pool

_TYPICAL_VARIANCE = np.array([[2.0], [0.5], [0.5]])
"""Of what β, D z and β_c add to the score of a typical row. Tuning starts from these."""


class GlobalLocalClassifier(BinaryClassifier):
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
        self.model = model
        self.loss = loss
        self.metadata = metadata
        self.campaign_column = campaign_column
        self.filter_features = filter_features
        self.random_state = random_state

    def _separate_campaigns(
        self, matrix: sparse.csr_array, campaigns: ArrayLike | None
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """Return the features, with the campaign's column zeroed if there is one, and each row's campaign."""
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

    def _scaled_metadata(self, campaigns: np.ndarray) -> np.ndarray:
        """Return z, (campaigns, rank), centred and scaled over all the campaigns of `metadata`."""
        given = {} if self.metadata is None else self.metadata
        if not isinstance(given, pd.DataFrame):
            given = pd.DataFrame(list(given.values()), list(given))
        table = given.astype(float)
        centred = table - table.mean()
        spread = np.sqrt(np.square(centred).sum(axis=1).mean()) if table.size else 0
        return (centred / (spread or 1)).reindex(campaigns).fillna(0).to_numpy()

    def fit(self, X: Any, y: ArrayLike, campaigns: ArrayLike | None = None) -> Self:
        """Tune the penalties, and fit the model to all rows.

        Parameters
        ----------
        X : array or sparse matrix of shape (rows, features)
        y : array of shape (rows,)
            Two classes, of which the greater is the converters'.
        campaigns : array of shape (rows,), optional
            Each row's campaign. If it is given here, the other methods need it too.
        """
        check_option("model", self.model, PARTS)
        check_option("loss", self.loss, LOSSES)
        matrix, labels = self._validate_training(X, y)
        matrix, row_campaigns = self._separate_campaigns(matrix, campaigns)
        self._by_argument = campaigns is not None
        matrix = for_solvers(matrix)
        random = check_random_state(self.random_state)
        self.campaigns_, codes = np.unique(row_campaigns, return_inverse=True)
        rows = [Rows.of(matrix[codes == code], labels[codes == code]) for code in range(len(self.campaigns_))]
        spread = (
            matrix.power(2).sum(dtype=float) / len(labels) - np.square(matrix.mean(axis=0, dtype=float)).sum()
        )
        variance = _TYPICAL_VARIANCE / max(spread, 1e-6) * VARIANCE_FACTOR[self.loss]
        metadata = self._scaled_metadata(self.campaigns_)
        groups = np.zeros(matrix.shape[1], int)
        family = Family(
            groups=groups,
            dense=0,
            typical=np.log(variance),
            metadata=metadata,
            loss=LOSSES[self.loss],
            filter_size=self.filter_features,
        )
        pool = Pool(
            family, rows.__getitem__, [random_folds(campaign_rows.labels, random) for campaign_rows in rows]
        )
        scales = pool.tune([self.model])[self.model, FINAL][0]
        design = Design.of(rows)
        objective = family.objective(self.model, design, scales, np.ones(len(labels), bool))
        point = family.solve(objective)
        self._global = objective.global_part(point.theta)
        shared = np.array([self._global.weights(z) for z in metadata], float)
        self.coef_ = shared + objective.own_matrix(point.theta).toarray()
        self.intercept_ = point.intercepts
        if self.loss == "logistic":  # merge and interaction balance the classes, and a campaign may lack one
            for code, campaign_rows in enumerate(rows):
                rate = (campaign_rows.labels.sum() + labels.mean()) / (len(campaign_rows.labels) + 1)
                scores = campaign_rows.sparse @ self.coef_[code]
                self.intercept_[code] = fit_intercept(scores, np.ones(len(scores)), rate)
        return self

    def decision_function(self, X: Any, campaigns: ArrayLike | None = None) -> np.ndarray:
        """Return each row's score on its campaign: under the logistic loss, the log-odds of being a converter."""
        check_is_fitted(self)
        if self._by_argument and campaigns is None:
            raise ValueError(
                "The model was fitted with campaigns, so it needs them here too. Or use campaign_column."
            )
        matrix, row_campaigns = self._separate_campaigns(sparse.csr_array(self._validate(X)), campaigns)
        (wanted, codes) = np.unique(row_campaigns, return_inverse=True)
        scores = np.zeros(len(row_campaigns))
        places = pd.Index(self.campaigns_).get_indexer(wanted)
        for code, (place, z) in enumerate(zip(places, self._scaled_metadata(wanted), strict=True)):
            weights = self.coef_[place] if place >= 0 else self._global.weights(z)
            intercept = self.intercept_[place] if place >= 0 else np.median(self.intercept_)
            scores[codes == code] = matrix[codes == code] @ weights + intercept
        return scores

    @available_if(lambda self: self.loss == "logistic")
    def predict_proba(self, X: Any, campaigns: ArrayLike | None = None) -> np.ndarray:
        """Return the probabilities of `classes_`, of shape (rows, 2)."""
        return class_probabilities(self.decision_function(X, campaigns))

    def predict(self, X: Any, campaigns: ArrayLike | None = None) -> np.ndarray:
        """Return the converters' class where the score is positive, and the other class elsewhere."""
        converts = self.decision_function(X, campaigns) > 0
        return self.classes_[converts.astype(int)]

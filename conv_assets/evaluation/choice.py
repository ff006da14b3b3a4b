"""Chooses among the linear models when `models.serve` is "auto"."""

from collections.abc import Mapping

import numpy as np

from conv_assets.maths.folds import FOLDS

DEFAULT = "global_local"
_FEWEST_CONVERTERS = 50
_STANDARD_ERRORS = 2.0


def served_model(inner_auc: Mapping[str, np.ndarray], positives: int) -> str:
    """Return global+local, which contains the others, unless one beats it clearly in the tuning of every fold.

    The AUCs that are reported play no part. The margin follows from a converter's share of pairs won having a variance
    of about 1/12, and from each fold's tuning seeing two thirds of the converters.

    Args:
        inner_auc: By model, the AUC that the tuning of each fit saw.
        positives: The number of converters that the final fit was tuned on.
    """
    if positives < _FEWEST_CONVERTERS:
        return DEFAULT
    margin = _STANDARD_ERRORS * np.sqrt(1 / 12 / (positives * (FOLDS - 1) / FOLDS))
    leads = {model: np.min(aucs[:FOLDS] - inner_auc[DEFAULT][:FOLDS]) for model, aucs in inner_auc.items()}
    clearly_better = [model for model, lead in leads.items() if lead > margin]
    return max(clearly_better, key=lambda model: leads[model], default=DEFAULT)

"""Which model a campaign is served by."""

from collections.abc import Mapping

import numpy as np

from conv_assets.maths.folds import FOLDS

DEFAULT = "global_local"
_FEWEST_CONVERTERS = 50
_STANDARD_ERRORS = 2.0


def served_model(inner_auc: Mapping[str, np.ndarray], positives: int) -> str:
    """Global+local, which contains the others, unless one beats it clearly in the tuning of every fold.

    The AUCs that are reported play no part. A converter's share of pairs won has a variance of about 1/12, and
    each fold's tuning sees two thirds of the converters.
    """
    if positives < _FEWEST_CONVERTERS:
        return DEFAULT
    margin = _STANDARD_ERRORS * np.sqrt(1 / 12 / (positives * (FOLDS - 1) / FOLDS))
    leads = {model: np.min(aucs[:FOLDS] - inner_auc[DEFAULT][:FOLDS]) for model, aucs in inner_auc.items()}
    return max(
        (model for model, lead in leads.items() if lead > margin), key=leads.__getitem__, default=DEFAULT
    )

"""The warning that every solver gives when it runs out of steps."""

import warnings


def warn_unfinished(solver: str, limit: int) -> None:
    """Issue scikit-learn's `ConvergenceWarning`. `solver` starts the sentence, as in "The local L1 solver"."""
    from sklearn.exceptions import ConvergenceWarning

    warnings.warn(
        f"{solver} stopped at its limit of {limit:,} steps, short of the optimum. The model's reported AUC is that of "
        "the weights as they stand.",
        ConvergenceWarning,
        stacklevel=3,
    )

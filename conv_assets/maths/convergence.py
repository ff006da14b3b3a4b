"""What every solver does when it runs out of steps."""

import warnings


def warn_unfinished(solver: str, limit: int) -> None:
    from sklearn.exceptions import ConvergenceWarning

    warnings.warn(
        f"{solver} stopped at its limit of {limit:,} steps, short of the optimum. The model's reported AUC is that of "
        "the weights as they stand.",
        ConvergenceWarning,
        stacklevel=3,
    )

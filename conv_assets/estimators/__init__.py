"""The local and global+local models as scikit-learn classifiers, for matrices of your own.

They run the solvers and the tuning of the pipeline. What they leave out is what it knows of time: here rows are
taken as independent, and are tuned on random folds.
"""

from conv_assets.estimators.global_local import GlobalLocalClassifier
from conv_assets.estimators.local import LocalClassifier

__all__ = ["GlobalLocalClassifier", "LocalClassifier"]

import numpy as np

from conv_assets.training.learner import Learner


class Neighbours(Learner):
    """Ranks users by their cosine with the nearest converter."""

    title = "Nearest converter"

    def learn(self, rows):
        return {"converters": rows.sparse[rows.labels].toarray()}

    def score(self, learned, rows):
        return np.max(rows.sparse @ learned["converters"].T, axis=1)

"""The interface of an objective, which turns predictions into the utility that users are ranked by."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conv_assets.project import Scope
from conv_assets.roster import Campaign
from conv_assets.training.encoder import Users


@dataclass(frozen=True)
class Predictions:
    """What one campaign's model predicts for a block of users."""

    users: Users
    probabilities: np.ndarray
    """The probability of converting within the campaign's horizon."""
    values: np.ndarray
    """The revenue to expect of each user who converts. NaN if it is not known."""


Ranker = Callable[[Predictions], np.ndarray]
"""Returns the utility of listing each user, in a unit that adds up over users and campaigns. It must pickle.

Nobody whose utility is 0 or less is listed."""


@dataclass(frozen=True)
class AudienceObjective:
    """One choice for `audience.objective`."""

    ranker: Callable[[Scope, Campaign], Ranker]
    """Returns a campaign's ranker. It may raise an `InputError` that says what the objective needs."""
    column: str = "score"
    """The column of `audience.csv` that holds the utility."""
    inputs: tuple[str, ...] = ()
    """The stages that `ranker` reads."""
    needs_values: bool = False
    """Whether it is an error if no conversion has a value."""
    counts_added_conversions: bool = False
    """Whether the utility is the conversions that the ad adds. Then only those count towards profit."""

"""What an objective is given, and what it gives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conv_assets.project import Scope
from conv_assets.roster import Campaign
from conv_assets.training.encoder import Users


@dataclass(frozen=True)
class Scored:
    """Some users, as one campaign sees them."""

    users: Users
    probabilities: np.ndarray
    """Of converting within the campaign's horizon."""
    values: np.ndarray
    """The revenue to expect of each if they do. NaN if it is not known."""


Ranker = Callable[[Scored], np.ndarray]
"""The worth of listing each user, in a unit that can be added up over users and campaigns. It must pickle.

Nobody whose worth is 0 or less is listed."""


@dataclass(frozen=True)
class Objective:
    ranker: Callable[[Scope, Campaign], Ranker]
    """It may raise an `InputError` that says what the objective needs."""
    column: str = "score"
    """The column of `audience.csv` that holds the worth."""
    inputs: tuple[str, ...] = ()
    """The stages that `ranker` reads."""
    needs_values: bool = False
    counts_added_conversions: bool = False
    """Whether a worth is the conversions that the ad adds. Then only those count towards profit."""

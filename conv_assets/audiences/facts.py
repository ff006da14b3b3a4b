"""The facts that are recorded of each audience, of the holdout and of the overlap. None of them names a user."""

from typing import Annotated

from pydantic import Field

from conv_assets.project.store import Day, Facts
from conv_assets.project.store.facts import HIDDEN


class Upload(Facts):
    """What was written of one list in one upload format."""

    rows: int
    """The lines written."""
    users: int
    """The listed users whom they reach."""
    too_small: bool = False
    """Whether the platform is likely to refuse so few."""
    removals: int = 0
    files: int = 1


class GroupOutcome(Facts):
    """The size of a group of users, and how many of them converted."""

    users: int
    converters: int


class RateRatio(Facts):
    """A ratio of two conversion rates, with its 95% interval. None is unbounded."""

    ratio: float | None
    low: float | None
    high: float | None


class LastWeek(Facts):
    """Who has converted since the audience before this one was drawn."""

    as_of: Day
    days: int
    audience: GroupOutcome
    control: GroupOutcome | None
    """Its control group and its holdout group together."""
    others: GroupOutcome
    """Those who could have been chosen on that day, and were not."""
    versus_others: RateRatio | None
    versus_control: RateRatio | None


class MostProfitable(Facts):
    """The size of audience with the greatest expected profit over the horizon, before any `max_per_user`."""

    users: int
    profit: float
    share: float
    """`users`, as a share of the eligible users."""
    cost_per_user: float
    margin: float
    counts_added_only: bool
    """If false, every conversion of a member is credited to the ads, so size and profit are upper bounds."""
    taken: bool
    """Whether `most_profitable` is set, so that the audience follows this size from week to week."""
    setting: str = "audience_most_profitable = true"
    """The column of `campaigns`, and the value in the campaign's row, that takes this size."""


class ListFacts(Facts):
    """The facts of any artifact that lists users, and from which a user can therefore be withdrawn."""

    as_of: Day
    rows: int
    exclusions: dict[str, Upload] = Field(default_factory=dict)
    """By upload format, the list of those to keep the ads from."""
    withdrawn: int = 0
    """How many of the `rows` first published have been taken out since, for saying no."""


class AudienceFacts(ListFacts):
    """The facts of one campaign's audience. `rows` counts its members."""

    key: str
    campaign_id: str
    model: str
    trained_as_of: Day | None = None
    """If a refresh drew the list, the as-of day of the training that its model comes from."""
    objective: str = "conversions"
    horizon_days: int | None = None
    """The days from `as_of` that scores and expectations are for. None if it was not recorded."""
    score_means: str = "The probability of converting once shown the campaign."
    mean_score: float | None
    lowest_score: float | None
    eligible_mean_score: float | None = None
    """The mean score of all eligible users. None if it was not recorded."""
    member_reaches: Annotated[list[float], HIDDEN] = Field(default_factory=list)
    """Quantiles (2.5%, 7.5%, ...) of the members' rank by score, as a share of the eligible users, where 0 is the
    best. They are estimated on a sample, and left out if the audience `is_best_by_probability`."""
    expected_revenue: float | None = None
    """The revenue to expect from the members, with or without ads. None if no conversion has a value."""
    expected_added_conversions: float | None = None
    """What the ads should add among the members. Only an objective that models it gives this."""
    most_profitable: MostProfitable | None = None
    """None unless the campaign has a `cost_per_user` and a `margin`."""
    expected_profit: float | None = None
    """The profit to expect from this audience, calculated as in `most_profitable`."""

    eligible: int
    left_out: dict[str, int]
    """The profiled users who are not eligible, each under the first reason that holds."""
    only: str | None = None
    """The campaign's `audience_only`, as it was understood."""
    traits: dict[str, str] = Field(default_factory=dict)
    """The definition of each trait that `only` names."""
    cool_off_days: int = 0
    """Under `repeat`, for how many days a converter stays out."""
    max_probability: float | None = None
    budget: float | None = None
    """The budget of all campaigns together. If there is one, it has set this audience's size."""
    cost_per_user: float | None = None
    max_per_user: int | None = None
    short_by: int = 0
    """How many members it lacks because the users went to other campaigns under `max_per_user`."""
    control: int
    control_share: float = 0
    holdout: int = 0
    """The users kept from all campaigns who would otherwise have been listed for this one."""
    holdout_share: float = 0

    added: int | None
    removed: int | None
    last_week: LastWeek | None
    uploads: dict[str, Upload]
    skipped: dict[str, int]
    """By reason, the members' contacts and ids that no upload file could take."""
    warning: str | None = None

    @property
    def share(self) -> float:
        """The members, as a share of the eligible users."""
        return self.rows / max(self.eligible, 1)

    @property
    def cost(self) -> float | None:
        """What reaching the members costs over the horizon, or None without a `cost_per_user`."""
        return self.rows * self.cost_per_user if self.cost_per_user else None

    @property
    def expected_conversions(self) -> float:
        """How many members should convert within `horizon_days`, with or without ads."""
        return self.rows * (self.mean_score or 0)

    @property
    def is_best_by_probability(self) -> bool:
        """Whether it is simply the top of the ranking that the evaluation tested, so that its lift holds for it."""
        return self.objective == "conversions" and self.max_per_user is None


class HoldoutFacts(ListFacts):
    """The facts of the holdout. `rows` counts the users who are kept from all campaigns."""

    holdout_share: float


class OverlapFacts(Facts):
    """How far the audiences of all campaigns hold the same users."""

    places: int
    """The members of all audiences, added up."""
    users: int
    """How many different users fill them."""
    users_by_audiences: dict[int, int]
    """How many users are in one audience, in two, and so on."""
    most_per_user: int
    max_per_user: int | None

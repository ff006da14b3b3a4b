"""The `uplift_model` asset, and what scores users with it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import logit

from conv_assets.audiences.uplift.experiments import NAME as EXPERIMENTS
from conv_assets.audiences.uplift.experiments import private_campaigns, uplift_campaigns
from conv_assets.features.profiles import Profiles
from conv_assets.maths.uplift import Converters, Ratio, fit_ratios
from conv_assets.project import Scope, StageScope, tables
from conv_assets.project.digests import DigestKey
from conv_assets.project.store import Artifact, Facts, Folder
from conv_assets.roster import Campaign, Roster
from conv_assets.training.encoder import Users
from conv_assets.training.pooled import Pooled
from conv_assets.training.scoring import Model

NAME = "uplift_model"
_GROUPS = ("score", "activity level", "interests", "demographics", "terms")
_MOST_DEMOGRAPHICS, _MOST_TERMS = 50, 100
_MOST_CONVERTERS = 10_000
"""Of one campaign. The latest are taken."""


class UpliftFacts(Facts):
    campaigns: int = 0
    """Those that rank by uplift."""
    converters: int = 0
    effect_varies_with: tuple[str, ...] = ()
    """The kinds of column on which the ad's effect was found to depend. With none, users rank by their score."""


@dataclass(frozen=True)
class _Columns:
    """What the ad's effect may depend on, in the order of `_GROUPS`. Converters are few, so the columns are too."""

    demographics: np.ndarray
    terms: np.ndarray
    """Both are columns of the profiles."""

    @staticmethod
    def choose(profiles: Profiles) -> "_Columns":
        """The features that divide the users most evenly."""
        features = profiles.features
        order = (features["users"] / profiles.facts.rows - 0.5).abs().to_numpy().argsort(kind="stable")
        is_demographic = (features["source"] == "demographic").to_numpy()[order]
        return _Columns(order[is_demographic][:_MOST_DEMOGRAPHICS], order[~is_demographic][:_MOST_TERMS])

    def blocks(self, users: Users, scores: np.ndarray) -> list[np.ndarray]:
        snapshot = users.snapshot
        held = ((snapshot.counts[:, each] > 0).toarray() for each in (self.demographics, self.terms))
        return [scores[:, None], np.log1p(snapshot.summary.clip(0)), users.latent, *held]

    def of(self, users: Users, scores: np.ndarray) -> np.ndarray:
        return np.hstack(self.blocks(users, scores), dtype=np.float32)


def _relative(probabilities: np.ndarray, typical: float) -> np.ndarray:
    """Scores as log-odds beside those of the campaign's typical converter, which makes campaigns comparable."""
    return logit(probabilities.clip(1e-9, 1 - 1e-9)) - typical


@dataclass(frozen=True)
class Uplift:
    """One campaign's stored uplift model."""

    columns: _Columns
    ratio: Ratio
    typical: float

    @staticmethod
    def open(scope: Scope, campaign: Campaign) -> "Uplift":
        arrays = scope.store.get(NAME).folder.read_arrays(f"{campaign.key}.arrow")
        typical, *levels = arrays["levels"]
        return Uplift(
            _Columns(arrays["demographics"], arrays["terms"]), Ratio(arrays["weights"], *levels), typical
        )

    def write(self, folder: Folder, campaign: Campaign) -> None:
        own = {
            "weights": self.ratio.weights,
            "levels": np.array([self.typical, self.ratio.intercept, self.ratio.level]),
        }
        folder.write_arrays(f"{campaign.key}.arrow", vars(self.columns) | own)

    def added(self, users: Users, probabilities: np.ndarray) -> np.ndarray:
        """For each user, how much of their probability of converting the ad adds. It may be negative."""
        return self.ratio.added(self.columns.of(users, _relative(probabilities, self.typical)), probabilities)


class _Learner:
    def __init__(self, scope: Scope, scored: list[Campaign]) -> None:
        self.profiles, self.pooled = Profiles.open(scope), Pooled.open(scope)
        self.columns, reference = _Columns.choose(self.profiles), self.pooled.space.reference
        widths = [block.shape[1] for block in self.columns.blocks(reference, np.zeros(len(reference)))]
        self.groups = np.repeat(np.arange(len(widths)), widths)
        self.models = {each.id: Model.calibrated(scope, self.pooled, each.key) for each in scored}
        chances = {id_: model.probabilities(reference) + 1e-12 for id_, model in self.models.items()}
        self.typical = {
            id_: float(np.average(_relative(each, 0), weights=each)) for id_, each in chances.items()
        }

    def converters(self, campaign_id: str, rows: pd.DataFrame) -> Converters:
        """As they were on the day of their assignment. A campaign that has ended has no model to give scores."""
        columns, rows = np.zeros((0, len(self.groups)), np.float32), rows[-_MOST_CONVERTERS:]
        if len(rows):
            users = self.pooled.space.encoder.encode(
                self.profiles.at(rows["user_id"].to_numpy(), rows["day"])
            )
            scores = np.zeros(len(rows))
            if model := self.models.get(campaign_id):
                scores = _relative(model.probabilities(users), self.typical[campaign_id])
            columns = self.columns.of(users, scores)
        return Converters(columns, rows["treated"].to_numpy(), np.log(rows["odds"].to_numpy()))


def _named_converters(scope: Scope, profiles: Profiles) -> pd.DataFrame:
    """Return the rows of `experiments` with their `user_id`, which is empty for a user who has no profile."""
    rows = scope.store.get(EXPERIMENTS).folder.read_frame(tables.ROWS)
    profiled = (profiles.users_ever(shard)["user_id"] for shard in range(profiles.shards))
    rows["user_id"] = rows["user"].map(DigestKey.read(scope).look_up(rows["user"], profiled)).fillna("")
    return rows.sort_values(["campaign_id", "day", "user_id", "odds", "treated"])


def build_uplift_model(scope: StageScope, roster: Roster) -> Artifact:
    """How much the ad changes each user's chance of converting. Empty unless a campaign ranks by uplift."""
    if not (wanted := uplift_campaigns(scope)):
        return scope.build(lambda _: UpliftFacts())
    scored = [each for each in roster.active if scope.store.find(f"evaluation/{each.key}")]
    wanted = [each for each in wanted if each in scored]

    def write(folder: Folder) -> UpliftFacts:
        learner, private = _Learner(scope, scored), private_campaigns(scope)
        rows = _named_converters(scope, learner.profiles)
        ids = sorted({*rows["campaign_id"], *(each.id for each in wanted)})
        data = {id_: learner.converters(id_, rows[rows["campaign_id"] == id_]) for id_ in ids}
        sharing, ratios = [id_ for id_ in ids if id_ not in private], dict[str, Ratio]()
        used = set[int]()
        for campaign in sorted(wanted, key=lambda each: each.id in private):
            if campaign.id in private or not ratios:  # one fit serves all who share
                pool = sharing + [campaign.id] * (campaign.id in private)
                ratios = dict(zip(pool, fit_ratios([data[id_] for id_ in pool], learner.groups), strict=True))
            Uplift(learner.columns, ratios[campaign.id], learner.typical[campaign.id]).write(folder, campaign)
            used.update(learner.groups[ratios[campaign.id].weights != 0])
        return UpliftFacts(
            campaigns=len(wanted),
            converters=len(rows),
            effect_varies_with=tuple(_GROUPS[k] for k in sorted(used)),
        )

    return scope.build(write, over=scored)

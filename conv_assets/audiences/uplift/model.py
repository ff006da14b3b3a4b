"""Builds the `uplift_model` asset, and predicts with it what the ad adds for each user."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import logit

from conv_assets.audiences.uplift.experiments import private_campaigns, uplift_campaigns
from conv_assets.features.profiles import Profiles
from conv_assets.maths.uplift import Converters, RiskRatio, fit_ratios
from conv_assets.project import Scope, StageScope, tables
from conv_assets.project.digests import DigestKey
from conv_assets.project.inputs import PerCampaign, Table
from conv_assets.project.store import Artifact, Facts, Folder
from conv_assets.roster import Campaign, Roster
from conv_assets.training.encoder import Users
from conv_assets.training.pooled import Pooled
from conv_assets.training.scoring import Model

NAME = "uplift_model"
_GROUPS = ("score", "activity level", "interests", "demographics", "terms")
_MAX_DEMOGRAPHICS = 50
_MAX_TERMS = 100
_MAX_CONVERTERS = 10_000
"""Only this many of a campaign's converters are used, namely the latest."""


class UpliftFacts(Facts):
    """What the uplift models were fitted on, and what they found."""

    campaigns: int = 0
    """The number of campaigns that rank by uplift."""
    converters: int = 0
    effect_varies_with: tuple[str, ...] = ()
    """The kinds of column on which the ad's effect was found to depend. With none, users rank by their score."""


@dataclass(frozen=True)
class _Covariates:
    """What the ad's effect may depend on, in the order of `_GROUPS`. Converters are few, so the columns are too."""

    demographics: np.ndarray
    terms: np.ndarray
    """Both hold column numbers of the profiles."""

    @staticmethod
    def choose(profiles: Profiles) -> "_Covariates":
        """Choose the features that divide the users most evenly."""
        features = profiles.features
        most_even_first = (
            (features["users"] / profiles.facts.rows - 0.5).abs().to_numpy().argsort(kind="stable")
        )
        is_demographic = (features["source"] == "demographic").to_numpy()[most_even_first]
        return _Covariates(
            most_even_first[is_demographic][:_MAX_DEMOGRAPHICS], most_even_first[~is_demographic][:_MAX_TERMS]
        )

    def blocks(self, users: Users, scores: np.ndarray) -> list[np.ndarray]:
        """Return one matrix of (users, columns) for each of the `_GROUPS`."""
        snapshot = users.snapshot
        indicators = (
            (snapshot.counts[:, columns] > 0).toarray() for columns in (self.demographics, self.terms)
        )
        return [scores[:, None], np.log1p(snapshot.summary.clip(0)), users.latent, *indicators]

    def of(self, users: Users, scores: np.ndarray) -> np.ndarray:
        return np.hstack(self.blocks(users, scores), dtype=np.float32)


def _centered_log_odds(probabilities: np.ndarray, typical: float) -> np.ndarray:
    """Return log-odds less those of the campaign's typical converter, which makes campaigns comparable."""
    return logit(probabilities.clip(1e-9, 1 - 1e-9)) - typical


@dataclass(frozen=True)
class Uplift:
    """One campaign's uplift model.

    Attributes:
        columns: What the ad's effect may depend on.
        ratio: The fitted ratio of the conversion rates with and without the ad.
        typical: The log-odds of the campaign's typical converter.
    """

    columns: _Covariates
    ratio: RiskRatio
    typical: float

    @staticmethod
    def open(scope: Scope, campaign: Campaign) -> "Uplift":
        """Read the campaign's model from the stored `uplift_model`."""
        arrays = scope.store.get(NAME).folder.read_arrays(f"{campaign.key}.arrow")
        typical, *levels = arrays["levels"]
        return Uplift(
            _Covariates(arrays["demographics"], arrays["terms"]),
            RiskRatio(arrays["weights"], *levels),
            typical,
        )

    def write(self, folder: Folder, campaign: Campaign) -> None:
        """Write the campaign's file into the folder of `uplift_model`."""
        parameters = {
            "weights": self.ratio.weights,
            "levels": np.array([self.typical, self.ratio.intercept, self.ratio.level]),
        }
        folder.write_arrays(f"{campaign.key}.arrow", vars(self.columns) | parameters)

    def added(self, users: Users, probabilities: np.ndarray) -> np.ndarray:
        """Return, for each user, how much of their probability of converting the ad adds. It may be negative."""
        return self.ratio.added(
            self.columns.of(users, _centered_log_odds(probabilities, self.typical)), probabilities
        )


class _ConverterEncoder:
    """Turns the converters of an experiment into rows of covariates."""

    def __init__(self, scope: Scope, profiles: Profiles, campaigns: list[Campaign]) -> None:
        self.profiles = profiles
        self.pooled = Pooled.open(scope)
        self.columns = _Covariates.choose(profiles)
        reference = self.pooled.space.reference
        widths = [block.shape[1] for block in self.columns.blocks(reference, np.zeros(len(reference)))]
        self.groups = np.repeat(np.arange(len(widths)), widths)  # each covariate's position in `_GROUPS`
        self.models = {
            campaign.id: Model.calibrated(scope, self.pooled, campaign.key) for campaign in campaigns
        }
        self.typical = {}
        for campaign_id, model in self.models.items():
            probabilities = model.probabilities(reference) + 1e-12
            self.typical[campaign_id] = float(
                np.average(_centered_log_odds(probabilities, 0), weights=probabilities)
            )

    def converters(self, campaign_id: str, rows: pd.DataFrame) -> Converters:
        """Encode the converters as they were on the day of their assignment. An ended campaign's scores are 0."""
        rows = rows[-_MAX_CONVERTERS:]
        columns = np.zeros((0, len(self.groups)), np.float32)
        if len(rows):
            users = self.pooled.space.encoder.encode(
                self.profiles.at(rows["user_id"].to_numpy(), rows["day"])
            )
            scores = np.zeros(len(rows))
            if model := self.models.get(campaign_id):
                scores = _centered_log_odds(model.probabilities(users), self.typical[campaign_id])
            columns = self.columns.of(users, scores)
        return Converters(columns, rows["treated"].to_numpy(), np.log(rows["odds"].to_numpy()))


def _named_converters(experiments: Table, key: DigestKey, profiles: Profiles) -> pd.DataFrame:
    """Return the rows of `experiments` with their `user_id`, which is empty for a user who has no profile."""
    rows = experiments.artifact.folder.read_frame(tables.ROWS)
    profiled = (profiles.users_ever(shard)["user_id"] for shard in range(profiles.shards))
    rows["user_id"] = rows["user"].map(key.look_up(rows["user"], profiled)).fillna("")
    return rows.sort_values(["campaign_id", "day", "user_id", "odds", "treated"])


def build_uplift_model(
    scope: StageScope, experiments: Table, evaluations: PerCampaign, profiles: Profiles, roster: Roster
) -> Artifact:
    """Return the artifact with an `Uplift` for each campaign that ranks by uplift. It is empty if none does.

    One fit serves all campaigns that share their data. A private campaign gets a fit on their data and its own. The
    table has a row for each campaign: `campaign_id`, and its model's `typical`, `intercept` and `level`.
    """
    campaigns = uplift_campaigns(roster, scope.settings.audience)
    if not campaigns:
        return scope.build(lambda _: UpliftFacts())
    evaluated = [campaign for campaign in roster.active if evaluations.find(campaign.key)]
    campaigns = [campaign for campaign in campaigns if campaign in evaluated]

    def write(folder: Folder) -> UpliftFacts:
        encoder = _ConverterEncoder(scope, profiles, evaluated)
        rows = _named_converters(experiments, DigestKey.read(scope), profiles)
        converters = {
            campaign_id: encoder.converters(campaign_id, rows[rows["campaign_id"] == campaign_id])
            for campaign_id in sorted({*rows["campaign_id"], *(campaign.id for campaign in campaigns)})
        }
        private = private_campaigns(roster, scope.settings.seeds)
        sharing = tuple(campaign_id for campaign_id in converters if campaign_id not in private)

        @cache
        def fit(campaign_ids: tuple[str, ...]) -> dict[str, RiskRatio]:
            ratios = fit_ratios([converters[campaign_id] for campaign_id in campaign_ids], encoder.groups)
            return dict(zip(campaign_ids, ratios, strict=True))

        groups_used: set[int] = set()
        parameters = []
        for campaign in campaigns:
            ratio = fit((*sharing, campaign.id) if campaign.id in private else sharing)[campaign.id]
            Uplift(encoder.columns, ratio, encoder.typical[campaign.id]).write(folder, campaign)
            parameters.append((campaign.id, encoder.typical[campaign.id], ratio.intercept, ratio.level))
            groups_used.update(encoder.groups[ratio.weights != 0])
        folder.write_table(
            tables.ROWS, pd.DataFrame(parameters, columns=["campaign_id", "typical", "intercept", "level"])
        )
        return UpliftFacts(
            campaigns=len(campaigns),
            converters=len(rows),
            effect_varies_with=tuple(_GROUPS[group] for group in sorted(groups_used)),
        )

    return scope.build(write, over=evaluated)

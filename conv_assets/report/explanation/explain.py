"""Explains a campaign's served model as a whole, and one user's score."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

from conv_assets.audiences.overrides import audience_settings
from conv_assets.audiences.refusals.stored import Refusals
from conv_assets.audiences.scores import score_period
from conv_assets.features.profiles import Profiles
from conv_assets.features.sorted_files import shard_of, user_hashes
from conv_assets.people import People
from conv_assets.project import Scope
from conv_assets.project.basics.errors import InputError
from conv_assets.report.explanation.contributions import FeatureStatistics
from conv_assets.report.explanation.lenders import Lenders
from conv_assets.report.explanation.parts import PARTS, split_model
from conv_assets.report.explanation.reference import ReferenceTraits
from conv_assets.roster import Campaign, read_roster
from conv_assets.training.columns import SUMMARY_NAMES
from conv_assets.training.encoder import Users
from conv_assets.training.pooled import Pooled
from conv_assets.training.scoring import Model
from conv_assets.training.tree_columns import TREE_NAMES

RARE, OTHERS, BASE = "rare features", "all other features", "starting point"
_LENDERS = 5
_PAIRED = [name for name in TREE_NAMES if name not in SUMMARY_NAMES]


@dataclass(frozen=True)
class CampaignExplanation:
    """The features that matter most to a campaign's served model, and where it learned their weights."""

    campaign_id: str
    model: str
    features: pd.DataFrame
    """The strongest first: `label`; `users` who hold it; `weight`, which it adds to a typical holder's
    log-odds (for a number, one standard deviation more of it); that weight by part, in `shared`, `metadata`
    and `own`; and `effect`, the standard deviation it gives the log-odds across users, with its sign."""
    parts: dict[str, pd.DataFrame]
    """Each part's own strongest features: `label, users, weight, effect`."""
    missing: dict[str, str]
    """For each part that the model lacks, a sentence that says why."""
    rare_effect: float
    """The effect of all the features that too few users hold to be shown, taken as independent."""
    borrowed: pd.DataFrame
    """The most alike of the campaigns it learned from: `campaign_id, name, similarity, converters, words`."""


@dataclass(frozen=True)
class UserExplanation:
    """One user's score on one campaign, broken down by feature."""

    user_id: str
    campaign_id: str
    model: str
    score: float
    features: pd.DataFrame
    """`label, shared, metadata, own, total`. The totals add up to the log-odds of the score: the strongest
    features, then `OTHERS`, `RARE` and `BASE`, which belongs to no part."""
    missing: dict[str, str]
    period: str
    """The score is the probability of converting in this period, such as "within 28 days of 2025-03-03"."""


def _with_columns(values: np.ndarray, by_column: np.ndarray) -> np.ndarray:
    """Add values over `TREE_NAMES` to an array that begins with the summaries. The `_PAIRED` columns are appended."""
    is_summary = np.isin(TREE_NAMES, SUMMARY_NAMES)
    joined = np.concatenate([values, by_column[~is_summary]]).astype(float)
    joined[: is_summary.sum()] += by_column[is_summary]
    return joined


def _strongest(effects: np.ndarray, shown: np.ndarray, top: int) -> np.ndarray:
    """Return the positions of the `top` largest effects by size, among those marked in `shown`."""
    rows = np.flatnonzero(shown & (effects != 0))
    return rows[np.argsort(-np.abs(effects[rows]), kind="stable")[:top]]


def explain_campaign(scope: Scope, pooled: Pooled, campaign: Campaign, top: int = 15) -> CampaignExplanation:
    """Return the `top` features that do most to set real users apart. A large weight on a rare feature does little."""
    reference = ReferenceTraits.of(scope, pooled)
    split = split_model(scope, pooled, campaign)
    traits = pd.concat(
        [reference.traits, pd.DataFrame({"label": _PAIRED, "users": reference.users, "spread": 1.0})]
    )
    spread = traits["spread"].to_numpy()
    columns, effects = split.column_effects(pooled.space.reference)
    standardised = (
        (columns - columns.mean(axis=0)) / np.maximum(columns.std(axis=0), 1e-3) if len(columns) else columns
    )
    shown = traits["users"].to_numpy() >= audience_settings(scope, campaign).explain_min_users
    weights = {part: np.zeros(len(spread)) for part in PARTS}
    for part, part_weights in split.parts.items():
        summaries, features, _ = reference.sample.split(part_weights, split.model.reads_presence)
        slopes = (standardised * effects[part]).sum(axis=0) / max(len(standardised), 1)
        weights[part] = _with_columns(reference.merge @ np.concatenate([summaries, features]), slopes)

    def strongest(weight: np.ndarray, more: dict[str, np.ndarray]) -> pd.DataFrame:
        rows = _strongest(weight * spread, shown, top)
        described = {name: traits[name].array.take(rows) for name in ("label", "users")}
        numbers = {"weight": weight, **more, "effect": weight * spread}
        return pd.DataFrame(described | {name: column[rows] for name, column in numbers.items()})

    total = np.sum(list(weights.values()), axis=0)
    return CampaignExplanation(
        campaign.id,
        split.name,
        strongest(total, weights),
        {part: strongest(weights[part], {}) for part in split.parts},
        split.missing,
        float(np.linalg.norm((total * spread)[~shown])),
        Lenders(scope, pooled).of(campaign, _LENDERS),
    )


def _explain_score(
    scope: Scope, pooled: Pooled, campaign: Campaign, user_id: str, user: Users, top: int
) -> UserExplanation:
    reference = ReferenceTraits.of(scope, pooled)
    split = split_model(scope, pooled, campaign)
    held = FeatureStatistics.of(pooled.space.encoder, user)
    named = reference.columns.iloc[[*range(len(SUMMARY_NAMES)), *(len(SUMMARY_NAMES) + held.columns)]]
    named = pd.concat([named, pd.DataFrame({"label": _PAIRED, "users": reference.users})])
    added = pd.DataFrame(0.0, named["label"], list(PARTS))
    _, effects = split.column_effects(user)
    base, boosted = split.model.intercept, split.model.boosted
    if boosted:
        base += boosted.weight * boosted.trees.base
    base += sum(effects[part].sum() for part in split.missing)
    for part, weights in split.parts.items():
        summaries, features, average = held.split(weights, split.model.reads_presence)
        added[part] = _with_columns(
            np.concatenate([summaries * held.summaries[0], features]), effects[part][0]
        )
        if not held.pull.any():
            base -= average
    shown = named["users"].to_numpy() >= audience_settings(scope, campaign).explain_min_users
    rows = _strongest(added.sum(axis=1).to_numpy(), shown, top)
    others = shown & ~np.isin(np.arange(len(named)), rows)
    rest = pd.DataFrame({OTHERS: added[others].sum(), RARE: added[~shown].sum(), BASE: 0.0}).T
    logit = split.model.logits(user)[0]
    if split.model.learned:  # what the nearest linear model misses
        base = float(split.model.logits(pooled.space.reference).mean())
        rest.at[OTHERS, "own"] += logit - base - added.to_numpy().sum()
    table = pd.concat([added.iloc[rows], rest])
    table["total"] = [*table.sum(axis=1)[:-1], base]
    score = float(expit(logit))
    features = table.reset_index(names="label")
    period = score_period(scope, campaign)
    return UserExplanation(user_id, campaign.id, split.name, score, features, split.missing, period)


def explain_user(
    scope: Scope, user_id: str, campaign_id: str | None = None, top: int = 10, campaigns: int = 3
) -> list[UserExplanation]:
    """Explain a user's score on one campaign or, without `campaign_id`, on those where it is highest, best first.

    Args:
        scope: The project, or a published run's view of it.
        user_id: Any id of the person.
        campaign_id: The id of an active campaign.
        top: How many features to list for each campaign.
        campaigns: How many campaigns to explain, if none is named.

    Raises:
        InputError: If the campaign is not active, or the user has opted out or has no profile.
    """
    roster, profiles, pooled = read_roster(scope), Profiles.open(scope), Pooled.open(scope)
    wanted = [campaign for campaign in roster.active if campaign_id in (None, campaign.id)]
    if campaign_id is None:  # A campaign that was added since the last training has no model yet.
        wanted = [campaign for campaign in wanted if scope.store.find(f"evaluation/{campaign.key}")]
    if not wanted and campaign_id is not None:
        raise InputError(f"No active campaign has the id {campaign_id!r}.")
    if Refusals.read(scope).cover(pd.Series([user_id]))[0]:
        raise InputError(
            f"User {user_id!r} has opted out or has not consented, so nothing of theirs is shown."
        )
    [user_id] = People.open(scope).person_ids(pd.Series([user_id]))
    shard = shard_of(user_hashes(pa.array([user_id], pa.large_string())), profiles.shards)[0]
    if not (profiles.users(int(shard))["user_id"] == user_id).any():
        raise InputError(f"User {user_id!r} has no profile: neither activity nor demographics name that id.")
    user = pooled.space.encoder.encode(profiles.at([user_id], roster.as_of))
    wanted.sort(key=lambda campaign: -Model.calibrated(scope, pooled, campaign.key).logits(user)[0])
    return [_explain_score(scope, pooled, campaign, user_id, user, top) for campaign in wanted[:campaigns]]

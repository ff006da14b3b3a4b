"""The explanation of a campaign, and of one user's score."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

from conv_assets.audiences.stage import audience_settings
from conv_assets.errors import InputError
from conv_assets.explanation.contributions import Holders
from conv_assets.explanation.parts import PARTS, SplitModel, split_model
from conv_assets.features.profiles import Profiles
from conv_assets.features.sorted_files import shard_of, user_hashes
from conv_assets.models.design import Rows
from conv_assets.project import Project
from conv_assets.roster import Campaign, read_roster
from conv_assets.training.encoder import SUMMARY_NAMES
from conv_assets.training.pooled_fit import Pooled
from conv_assets.training.scoring import LinearModel

RARE, OTHERS, BASE = "rare features", "all other features", "starting point"
_LENDERS, _COMMON_WORDS = 5, 5


@dataclass(frozen=True)
class CampaignExplanation:
    campaign_id: str
    model: str
    features: pd.DataFrame
    """The strongest first: `label`; `users` who hold it; `weight`, which it adds to a typical holder's log-odds
    (for a number, one standard deviation more of it); that weight by part, in `shared`, `metadata` and `own`; and
    `effect`, the standard deviation that it gives the log-odds across users, with the weight's sign."""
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
    user_id: str
    campaign_id: str
    model: str
    score: float
    features: pd.DataFrame
    """`label, shared, metadata, own, total`. The totals add up to the log-odds of the score: the strongest
    features, then `OTHERS`, `RARE` and `BASE`, which belongs to no part."""
    missing: dict[str, str]


@dataclass(frozen=True)
class _Network:
    """What all explanations of one pooled fit share. Arrays are over the summaries and then the features."""

    sample: Holders
    labels: np.ndarray
    users: np.ndarray
    lenders: pd.DataFrame

    @staticmethod
    def of(project: Project, pooled: Pooled) -> "_Network":
        if (known := _networks.get(pooled.artifact.folder.url())) is not None:
            return known
        space, everyone = pooled.space, Profiles.open(project).artifact.meta["rows"]
        sample = Holders.of(space.encoder, space.reference)
        # A summary is held by those who differ from its commonest value, as estimated from the sample.
        usual = [np.unique(column, return_counts=True)[1].max(initial=0) for column in sample.summaries.T]
        unusual = np.round(everyone * (1 - np.array(usual) / max(len(sample.summaries), 1)))
        taught = set(pooled.artifact.meta["campaigns"]) & set(space.known.index)
        lenders = [
            (each.id, each.name, seed_set.meta["positives"])
            for each in read_roster(project).campaigns.values()
            if each.id in taught and (seed_set := project.store.find(f"seed_set/{each.key}"))
        ]
        network = _Network(
            sample,
            np.array([*SUMMARY_NAMES, *space.features["label"].tolist()], object),
            np.concatenate([unusual, space.features["users"]]).astype(int),
            pd.DataFrame(lenders, columns=["campaign_id", "name", "converters"]),
        )
        _networks.clear()
        _networks[pooled.artifact.folder.url()] = network
        return network

    def named(self, holders: Holders) -> np.ndarray:
        return np.concatenate([np.arange(len(SUMMARY_NAMES)), len(SUMMARY_NAMES) + holders.columns])


_networks: dict[str, _Network] = {}


def _strongest(effects: np.ndarray, shown: np.ndarray, top: int) -> np.ndarray:
    rows = np.flatnonzero(shown & (effects != 0))
    return rows[np.argsort(-np.abs(effects[rows]), kind="stable")[:top]]


def _borrowed(pooled: Pooled, lenders: pd.DataFrame, campaign: Campaign, split: SplitModel) -> pd.DataFrame:
    """A campaign's conversions reach another's metadata part in proportion to the product of their vectors."""
    theirs, own = pooled.space.known.loc[lenders["campaign_id"]].to_numpy(), split.view.metadata
    cosines = theirs @ own / np.maximum(np.linalg.norm(theirs, axis=1) * np.linalg.norm(own), 1e-12)
    alike = (cosines > 0) & (lenders["campaign_id"] != campaign.id).to_numpy()
    rows = _strongest(cosines, alike & (split.name in ("interaction", "global_local")), _LENDERS)

    def selected(words: pd.DataFrame) -> list[str]:
        return words["word"].to_numpy()[words["selected"].to_numpy()].tolist()

    mine, found = selected(split.words), lenders.iloc[rows].reset_index(drop=True)
    others = (set(selected(pooled.space.words_of(other))) for other in found["campaign_id"])
    common = [", ".join([word for word in mine if word in words][:_COMMON_WORDS]) for words in others]
    return found.assign(similarity=cosines[rows], words=pd.array(common, "str"))


def explain_campaign(
    project: Project, pooled: Pooled, campaign: Campaign, top: int = 15
) -> CampaignExplanation:
    """The features that do most to set real users apart, which a large weight on a rare one does not."""
    network, split = _Network.of(project, pooled), split_model(project, pooled, campaign)
    sample, named = network.sample, network.named(network.sample)
    deviations = sample.summaries.std(axis=0) if len(sample.summaries) else np.zeros(len(SUMMARY_NAMES))
    spread = np.concatenate([np.ones(len(deviations)), np.sqrt(sample.share * (1 - sample.share))])
    shown = network.users[named] >= audience_settings(project, campaign).explain_min_users
    weights = {part: np.zeros(len(named)) for part in PARTS}
    for part, each in split.parts.items():
        summaries, features, _ = sample.split(each, split.model.reads_presence)
        weights[part] = np.concatenate([summaries * deviations, features])

    def strongest(weight: np.ndarray, more: dict[str, np.ndarray]) -> pd.DataFrame:
        rows = _strongest(weight * spread, shown, top)
        numbers = {"weight": weight, **more, "effect": weight * spread}
        described = {"label": network.labels[named[rows]], "users": network.users[named[rows]]}
        return pd.DataFrame(described | {name: column[rows] for name, column in numbers.items()})

    total = np.sum(list(weights.values()), axis=0)
    return CampaignExplanation(
        campaign.id,
        split.name,
        strongest(total, weights),
        {part: strongest(weights[part], {}) for part in split.parts},
        split.missing,
        float(np.linalg.norm((total * spread)[~shown])),
        _borrowed(pooled, network.lenders, campaign, split),
    )


def _explain_score(
    project: Project, pooled: Pooled, campaign: Campaign, user_id: str, user: Rows, top: int
) -> UserExplanation:
    network, split = _Network.of(project, pooled), split_model(project, pooled, campaign)
    held = Holders.of(pooled.space.encoder, user)
    named, base = network.named(held), split.model.intercept
    added = pd.DataFrame(0.0, network.labels[named], list(PARTS))
    for part, weights in split.parts.items():
        summaries, features, average = held.split(weights, split.model.reads_presence)
        added[part] = np.concatenate([summaries * held.summaries[0], features]).astype(float)
        base -= 0 if held.pull.any() else average
    shown = network.users[named] >= audience_settings(project, campaign).explain_min_users
    rows = _strongest(added.sum(axis=1).to_numpy(), shown, top)
    others = shown & ~np.isin(np.arange(len(named)), rows)
    rest = pd.DataFrame({OTHERS: added[others].sum(), RARE: added[~shown].sum(), BASE: 0.0}).T
    table = pd.concat([added.iloc[rows], rest])
    table["total"] = [*table.sum(axis=1)[:-1], base]
    score = float(expit(split.model.logits(user)[0]))
    return UserExplanation(
        user_id, campaign.id, split.name, score, table.reset_index(names="label"), split.missing
    )


def explain_user(
    project: Project, user_id: str, campaign_id: str | None = None, top: int = 10, campaigns: int = 3
) -> list[UserExplanation]:
    """The user's score on the campaign; or else on the active `campaigns` where it is highest, best first."""
    roster, profiles, pooled = read_roster(project), Profiles.open(project), Pooled.open(project)
    wanted = [campaign for campaign in roster.active if campaign_id in (None, campaign.id)]
    if not wanted and campaign_id is not None:
        raise InputError(f"No active campaign has the id {campaign_id!r}.")
    shard = shard_of(user_hashes(pa.array([user_id], pa.large_string())), profiles.shards)[0]
    if not (profiles.users(int(shard))["user_id"] == user_id).any():
        raise InputError(f"User {user_id!r} has no profile: neither activity nor demographics name that id.")
    user = pooled.space.encoder.encode(profiles.at([user_id], roster.as_of))
    wanted.sort(key=lambda each: -LinearModel.calibrated(project, pooled, each.key).logits(user)[0])
    return [_explain_score(project, pooled, each, user_id, user, top) for each in wanted[:campaigns]]

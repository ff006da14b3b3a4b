"""A run's response models, bids and users' signals, arranged in memory for `scoring`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd

from conv_assets.project import Scope
from conv_assets.project.basics.errors import InputError
from conv_assets.response import scoring, user_signals
from conv_assets.response.blending import Blend
from conv_assets.response.model import HashedModel
from conv_assets.response.sample import TIME_FIELDS, is_signal
from conv_assets.response.training import TARGETS, ResponseModels
from conv_assets.response.user_signals import UserSignals, column_name
from conv_assets.roster import Campaign, read_roster

_NEW_CAMPAIGN = Campaign("", "", "", True, {})


def ecpm(pricing: str | None, bid: float, p_click: Any, p_conversion: Any) -> Any:
    """Return the expected price of a thousand impressions of one campaign. The rates are numbers or arrays.

    `pricing` says what the `bid` pays for: "cpm" a thousand impressions, "cpc" a click and "cpa" a conversion.
    `p_conversion` is the rate after a click. The result is NaN without a bid, a pricing or a rate that it needs.
    """
    if pricing == "cpc":
        return 1000 * bid * p_click
    if pricing == "cpa":
        return 1000 * bid * p_click * p_conversion
    return bid if pricing == "cpm" else np.nan


def terms_of(campaign: Campaign) -> tuple[str | None, float]:
    """Return a campaign's `pricing` and `bid`, as `ecpm` takes them."""
    return campaign.columns.get("pricing"), float(campaign.columns.get("bid", np.nan))


def exploration_streams(seed: int | None) -> list[np.random.Generator]:
    """Return the generators of Thompson sampling's draws, one for each of `TARGETS`."""
    if seed is not None and seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")
    return np.random.default_rng(seed).spawn(len(TARGETS))


@dataclass(frozen=True, slots=True)
class CampaignPrices:
    """How one campaign's impressions are priced. The two functions are those of `scoring`, with its arrays bound."""

    rates_of_one: Callable[..., tuple[float, float]]
    rates_of_rows: Callable[..., np.ndarray]
    pricing: str | None
    bid: float


@dataclass(frozen=True)
class _Group:
    """The models of one target and one group of campaigns. The first is the impression model."""

    models: list[HashedModel]
    blend: Blend


class PriceList:
    """All that it takes to price impressions. It reads no file once it is made, and never changes.

    Attributes:
        fields: The fields of an impression that the models read, in the order in which `scoring` takes them. The
            columns come first, from `campaign_id` on, and the `TIME_FIELDS` last if either is read.
        folds_booleans: The argument of `hash_fields` that suits the models.
        user_rows: By id, the known users.
        campaigns: By id.
        new_campaign: For any other campaign.
    """

    def __init__(self, scope: Scope, only_users: Collection[str] | None = None) -> None:
        """Load the scope's models, and the signals of all users or of `only_users`, but for those who have said no."""
        self._trained = [ResponseModels(scope.store.get(f"{target}_model")) for target in TARGETS]
        if not any(trained.groups for trained in self._trained):
            raise InputError(f"There is no model to predict with. {self._trained[0].facts.status}")
        self.folds_booleans = self._trained[0].facts.folds_booleans
        self._groups = {
            (target, group): _Group(
                list(filter(None, [trained.model(group), trained.personal_model(group)])),
                trained.blend(group),
            )
            for target, trained in enumerate(self._trained)
            for group in trained.groups
        }
        models = [model for group in self._groups.values() for model in group.models]
        names = {name for model in models for feature in model.features for name in feature}
        self._signal_names = sorted(filter(is_signal, names))
        columns = sorted(names - {"campaign_id", *TIME_FIELDS, *self._signal_names})
        self.fields = ["campaign_id", *columns, *(TIME_FIELDS if names & TIME_FIELDS.keys() else ())]

        self._table = scoring.weight_table(models)
        self._steps: dict[tuple[int, str], list[np.ndarray]] = {}
        numbers = iter(range(len(models)))
        for (target, name), group in self._groups.items():
            self._steps[target, name] = [
                scoring.model_steps(
                    model, next(numbers), 2 * target + position, self.fields + self._signal_names
                )
                for position, model in enumerate(group.models)
            ]

        self._signals = UserSignals()
        if self._signal_names:
            self._signals = UserSignals.read(
                scope.store.find(user_signals.NAME), _refusals(scope), only_users
            )
        self._level_hashes = {name: self._signals.level_hashes(name) for name in self._signals.levels}
        self.user_rows = self._signals.rows
        self.campaigns = {
            campaign.id: self._prices(campaign) for campaign in read_roster(scope).campaigns.values()
        }
        self.new_campaign = self._prices(_NEW_CAMPAIGN)

    def _signal_records(self, campaign: Campaign) -> np.ndarray | None:
        """Return the campaign's `SIGNAL` records, or None if it came after the signals were written."""
        records = np.zeros(len(self._signal_names), scoring.SIGNAL)
        for record, name in zip(records, self._signal_names, strict=True):
            if (column := self._signals.columns.get(column_name(name, campaign.id))) is None:
                return None
            record["column"] = column
            record["hashes"][: len(self._level_hashes[name])] = self._level_hashes[name]
        return records

    def _prices(self, campaign: Campaign) -> CampaignPrices:
        signals = self._signal_records(campaign)
        steps, parts = [np.zeros(0, scoring.STEP)], np.zeros(scoring.PARTS, scoring.PART)
        for target, trained in enumerate(self._trained):
            first = 2 * target
            name = trained.group_of(campaign.key)
            if name is None or campaign.id in trained.untracked_rates:
                parts["own_rate"][first] = trained.untracked_rates.get(campaign.id, np.nan)
                continue
            group = self._groups[target, name]
            blend = group.blend
            own_rate = blend.own_rates.get(campaign.id, blend.overall_rate)
            weights = [(blend.impression_weight,) * 2, (blend.known_weight, blend.unknown_weight)]
            for position, model in enumerate(group.models[:1] if signals is None else group.models):
                parts[first + position] = model.mean[-1], model.variance[-1], *weights[position], own_rate
                steps.append(self._steps[target, name][position])
        arrays = (
            self._signals.codes,
            np.zeros(0, scoring.SIGNAL) if signals is None else signals,
            np.concatenate(steps, dtype=scoring.STEP),
            parts,
            self._table,
        )
        return CampaignPrices(
            partial(scoring.rates_of_one, *arrays),
            partial(scoring.rates_of_rows, *arrays),
            *terms_of(campaign),
        )

    def price_rows(
        self,
        fields: Mapping[str, np.ndarray],
        campaign_ids: np.ndarray,
        user_ids: np.ndarray,
        noise: np.ndarray,
    ) -> np.ndarray:
        """Return `p_click`, `p_conversion` and `ecpm` of some impressions, as (3, rows).

        Args:
            fields: The hashed values of each of `fields`, (rows,).
            campaign_ids: (rows,). A blank is "".
            user_ids: (rows,).
            noise: (rows, 2). The draws of Thompson sampling times its width, or zeros.
        """
        values = np.column_stack([fields[name] for name in self.fields])
        users = np.array([self.user_rows.get(user_id, scoring.NO_USER) for user_id in user_ids], np.int64)
        results = np.empty((3, len(values)))
        for campaign_id, rows in pd.Series(campaign_ids).groupby(campaign_ids).indices.items():
            campaign = self.campaigns.get(str(campaign_id), self.new_campaign)
            results[:2, rows] = rates = campaign.rates_of_rows(values[rows], users[rows], noise[rows])
            results[2, rows] = ecpm(campaign.pricing, campaign.bid, *rates)
        return results


def _refusals(scope: Scope) -> Callable[[pd.Series], np.ndarray]:
    """Return the test of who has said no. The audiences lie beside this package, so it is looked up by name."""
    return resolve_name("conv_assets.audiences.refusals.stored:Refusals").read(scope).cover

"""The `audience` asset: shards are scored first, then each campaign's files are written."""

import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from conv_assets import tables
from conv_assets.audiences import last_week, uploads
from conv_assets.audiences.contacts import NAME as CONTACTS
from conv_assets.audiences.contacts import build_contacts
from conv_assets.audiences.converters import read_converters
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.files import write_lists
from conv_assets.audiences.overrides import audience_settings, check_overrides
from conv_assets.audiences.population import Population, current_profiles
from conv_assets.audiences.ranking import Ranking
from conv_assets.basics.ids import among
from conv_assets.basics.progress import log, tracked
from conv_assets.features.profiles import Profiles
from conv_assets.features.snapshot import Snapshot
from conv_assets.project import Scope, StageScope, stage
from conv_assets.roster import Campaign, read_roster
from conv_assets.settings.audience import AudienceSettings
from conv_assets.settings.seeds import SeedSettings
from conv_assets.store import Artifact, Folder
from conv_assets.training.campaign_models import MODEL_ASSETS
from conv_assets.training.pooled import Pooled
from conv_assets.training.scoring import Model

Published = Callable[[str, int], Artifact | None]
"""A campaign's audience as published for the latest as-of day before the given one."""
_FEWEST_BATCHES, _BATCH_SCORES = 8, 30_000_000


@dataclass(frozen=True)
class _Order:
    """One audience to build."""

    campaign: Campaign
    settings: AudienceSettings
    seeds: SeedSettings
    evaluation: Artifact
    previous: Artifact | None
    since: list[Artifact | None]
    """Those published after it: for this same week, or in runs that were rolled back."""

    @property
    def baseline(self) -> tuple[str, int] | None:
        """For the cache key: which version of last week's audience it is compared with."""
        return (self.previous.id, self.previous.meta["withdrawn"]) if self.previous else None


def _why_empty(ranking: Ranking) -> str:
    counts = ", ".join(f"{count:,} {reason}" for reason, count in ranking.left_out.items() if count)
    if ranking.eligible:
        cause = "nobody outside the control group reaches audience.min_probability"
    elif ranking.left_out["converted"]:
        cause = (
            f"everyone who may be listed has converted already ({counts}). To keep earlier converters, set "
            "repeat = true, under [seeds] or in the campaign's row of campaigns"
        )
    else:
        cause = f"every user is left out ({counts})"
    return f"The audience of {ranking.campaign.id} is empty: {cause}."


def _scorers(scope: Scope, campaigns: list[Campaign]) -> tuple[Callable[[Snapshot], Any], list[Model]]:
    """What turns profiles into the rows that the models read, and each campaign's served model."""
    pooled = Pooled.open(scope)
    return pooled.space.encoder.encode, [Model.calibrated(scope, pooled, each.key) for each in campaigns]


class _Run:
    """What all pieces of work share. Its size follows the users plus the campaigns, never their product."""

    def __init__(self, scope: StageScope, orders: list[_Order], contacts: Artifact | None) -> None:
        self.scope, self.orders, self.as_of = scope, orders, read_roster(scope).as_of
        self.profiles, campaigns = Profiles.open(scope), [order.campaign for order in orders]
        self.encode, models = _scorers(scope, campaigns)
        self.population = Population.read(scope, self.profiles, [order.settings for order in orders])
        self.contacts = contacts.folder.read_frame(tables.ROWS) if contacts else pd.DataFrame()
        converters = read_converters(scope, self.population.users["user_id"], campaigns, self.as_of)
        self.rankings = [
            Ranking(order.campaign, order.settings, model, own, self.population, order.seeds.repeat)
            for order, model, own in zip(orders, models, converters, strict=True)
        ]

    def score(self, shard: int, scratch: Folder, batches: list[list[int]], keep_all: bool) -> None:
        users = self.encode(self.profiles.shard_at(shard, self.as_of))
        for batch in batches:
            found = {str(k): self.rankings[k].candidates(shard, users, keep_all) for k in batch}
            scratch.write_arrays(f"{batch[0]}-{shard}.arrow", found)

    def finish(self, batch: list[int], scratch: Folder) -> list[int]:
        """Returns the orders for which some shard kept too few users."""
        shards = [scratch.read_arrays(f"{batch[0]}-{shard}.arrow") for shard in range(self.profiles.shards)]
        short = []
        for k in batch:
            if chosen := self.rankings[k].choose(np.concatenate([found[str(k)] for found in shards])):
                write = partial(self._write, self.orders[k], self.rankings[k], *chosen)
                self.scope.build(write, self.orders[k].campaign, params=self.orders[k].baseline)
            else:
                short.append(k)
        return short

    def _write(
        self, order: _Order, ranking: Ranking, members: pd.DataFrame, control: pd.DataFrame, folder: Folder
    ) -> AudienceFacts:
        key, previous, refusals = order.campaign.key, order.previous, self.population.refusals
        changes, unnamed = (
            last_week.changes(members["user_id"], previous, refusals) if previous else (None, 0)
        )
        counts = write_lists(folder, key, members, control if order.settings.control_share else None, changes)
        if unnamed:
            counts["removed"] += unnamed
        barred = pd.concat([refusals.named, ranking.spent["user_id"], control["user_id"]])
        facts = {
            **counts,
            "key": key,
            "campaign_id": order.campaign.id,
            "as_of": self.as_of,
            "horizon_days": order.seeds.horizon_days,
            "score_means": f"The probability of converting within {order.seeds.horizon_days} days.",
            "warning": _why_empty(ranking) if members.empty else None,
            "model": order.evaluation.meta["served"],
            "eligible": ranking.eligible,
            "left_out": ranking.left_out,
            **self._upload(order, members["user_id"], barred, folder),
            "withdrawn": 0,
            "last_week": previous and last_week.result(ranking, previous, self.as_of),
        }
        return AudienceFacts.model_validate(facts)

    def _upload(self, order: _Order, members: pd.Series, barred: pd.Series, folder: Folder) -> dict[str, Any]:
        settings, key, written, skipped = order.settings, order.campaign.key, {}, {}
        if by_contact := [name for name in settings.destinations if name in uploads.HEADERS]:
            own, others = (self.contacts[among(self.contacts["user_id"], ids)] for ids in (members, barred))
            skipped = uploads.count_faults(own, by_contact) | {"no_contact": len(members) - len(own)}
            own, skipped["shared_with_left_out_user"] = uploads.apart_from(
                members.to_frame().merge(own), others
            )
            written = {name: uploads.write_contacts(folder, key, name, own) for name in by_contact}
        if "xandr" in settings.destinations:
            lines = uploads.xandr_lines(members, settings.xandr_segment, str(settings.xandr_days * 24 * 60))
            earlier = uploads.xandr_leftovers(self.as_of, [order.previous, *order.since])
            written["xandr"] = uploads.write_xandr(folder, key, lines, earlier)
            skipped["bad_xandr_id"] = len(members) - len(lines)
        return {"uploads": written, "skipped": {reason: count for reason, count in skipped.items() if count}}


def _new_scratch(scope: Scope) -> Folder:
    """Also clears what killed runs left there more than a day ago."""
    home, today = scope.store.root / "audience_scratch", int(time.time() // 86_400)
    for name in home.children():
        if not name.startswith((f"{today}-", f"{today - 1}-")):
            (home / name).remove()
    return home / f"{today}-{uuid.uuid4().hex[:12]}"


def _build(scope: StageScope, orders: list[_Order], contacts: Artifact | None) -> None:
    engine, profiles = scope.engine, current_profiles(scope)
    (run,) = engine.keep(partial(_Run, scope, orders), [contacts])
    size = max(
        min(len(orders) // _FEWEST_BATCHES, _BATCH_SCORES // max(profiles.artifact.meta["rows"], 1)), 1
    )
    waiting, keep_all = list(range(len(orders))), False
    while waiting:
        batches = [waiting[first : first + size] for first in range(0, len(waiting), size)]
        scratch = _new_scratch(scope)
        try:
            score = partial(_Run.score, scratch=scratch, batches=batches, keep_all=keep_all)
            scored = engine.map(score, [run] * profiles.shards, range(profiles.shards))
            list(tracked(scored, profiles.shards, "Scoring shards"))
            finished = engine.map(partial(_Run.finish, scratch=scratch), [run] * len(batches), batches)
            waiting = [k for short in tracked(finished, len(batches), "Audiences, in batches") for k in short]
        finally:
            scratch.remove()
        keep_all = True


@stage(
    "audience",
    group="results",
    inputs=[
        *("evaluation", *MODEL_ASSETS, "pooled_fit", "user_profiles"),
        *("activity", "ad_events", "users", "opt_outs", "campaign_roster"),
    ],
    settings=["audience", "seeds.repeat", "seeds.horizon_days"],
    facts=AudienceFacts,
    per_campaign=True,
    working=[CONTACTS],
    published=True,
)
def build_audiences(
    scope: StageScope,
    campaigns: list[Campaign],
    published: Published = lambda *_: None,
    rolled_back: Iterable[Artifact] = (),
) -> list[Artifact]:
    """One row per user to target, best first, without converters and opt-outs; and the files to upload.

    `published` gives last week's audiences to compare with: `publishing.previous_audience` in a run.
    Xandr is also told to remove the users of the `rolled_back` audiences, which may have been uploaded.
    """
    roster = read_roster(scope)
    check_overrides(scope, roster.active)
    orders, withdrawn = [], defaultdict(list)
    for audience in rolled_back:
        withdrawn[audience.meta["key"]].append(audience)
    for campaign in campaigns:
        evaluation = scope.store.get(f"evaluation/{campaign.key}")
        previous, latest = (published(campaign.key, roster.as_of + days) for days in (0, 1))
        settings = audience_settings(scope, campaign), campaign.settings(scope.settings.seeds)
        orders.append(_Order(campaign, *settings, evaluation, previous, [latest, *withdrawn[campaign.key]]))
    if stale := [order for order in orders if not scope.stored(order.campaign, params=order.baseline)]:
        by_contact = any(uploads.HEADERS.keys() & order.settings.destinations for order in stale)
        _build(scope, stale, build_contacts(scope) if by_contact else None)
    audiences = [scope.store.get(f"audience/{campaign.key}") for campaign in campaigns]
    for warning in filter(None, (audience.meta["warning"] for audience in audiences)):
        log.warning("%s", warning)
    if any("phone_without_country_code" in audience.meta["skipped"] for audience in audiences):
        log.warning('Phones without a country code were skipped. Set audience.phone_region, such as "US".')
    return audiences

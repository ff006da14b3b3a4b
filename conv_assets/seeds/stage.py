"""The `seed_set` asset: draws each campaign's examples, looks up their profiles, and stores them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.features.profiles import Profiles
from conv_assets.maths.folds import FOLDS
from conv_assets.project import Scope, StageScope, tables
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.keys import uniform
from conv_assets.project.basics.runs import even_runs
from conv_assets.project.store import Artifact, Folder
from conv_assets.roster import Campaign
from conv_assets.seeds import cutoffs, first_exposure
from conv_assets.seeds.campaign_logs import read_calendar, read_candidates, read_logs
from conv_assets.seeds.cutoffs import CampaignLog, Examples
from conv_assets.seeds.lookup import Lookup, Request
from conv_assets.seeds.seed_set import COLUMNS, LATER, NOW, PROFILES, SeedSetFacts

_CAMPAIGNS_PER_QUERY = 200
_ROWS_PER_LOOKUP = 100_000
_FEWEST_LATER_CONVERTERS = 5


@dataclass(frozen=True)
class _Draft:
    """A seed set without its profiles. The training examples are under "", and the later ones under `LATER`."""

    campaign: Campaign
    rows: dict[str, pd.DataFrame]
    periods: dict[str, pd.DataFrame]
    request: Request
    barred: np.ndarray
    facts: SeedSetFacts


@dataclass(frozen=True)
class _Source:
    """What one campaign's examples are drawn from. The paper's `examples` come ready."""

    campaign: Campaign
    log: CampaignLog
    examples: Examples | None


def labelled_rows(campaign_id: str, examples: Examples) -> pd.DataFrame:
    """The examples in order, with their weights, and their people's folds and draws: places in a random order."""
    types = {"day": np.int32, "label": bool, "known_day": np.int32, "reached": np.int8, "period": np.int32}
    user_ids = pa.array(examples.rows["user_id"].astype("str"))
    order = pc.sort_indices(user_ids).to_numpy()
    order = order[np.argsort(examples.rows["day"].to_numpy()[order], kind="stable")]
    rows = {name: examples.rows[name].to_numpy()[order].astype(kind) for name, kind in types.items()}
    user_ids, person_ids = user_ids.take(order), examples.rows["person_id"].to_numpy()[order]
    rows |= {
        "fold": (uniform(person_ids, "fold") * FOLDS).astype(np.int8),
        "draw": np.unique(uniform(person_ids, f"draw {campaign_id}"), return_inverse=True)[1].astype(
            np.int32
        ),
        "weight": np.where(rows["label"], 1.0, examples.all_negatives / max((~rows["label"]).sum(), 1)),
    }
    return pd.DataFrame({"user_id": pd.array(user_ids, "str"), **rows}, copy=False)


class _Drafter:
    """Draws the examples of some campaigns, whose events are read together."""

    def __init__(self, scope: Scope, profiles: Profiles, campaigns: list[Campaign]) -> None:
        self.scope, self.calendar = scope, read_calendar(scope)
        self.candidates = read_candidates(scope, profiles, campaigns)
        self.test_day = self.calendar.test_day(scope.settings.seeds)

    def sources(self, campaigns: list[Campaign]) -> list[_Source]:
        scope, as_of = self.scope, self.calendar.as_of
        anchored = [
            each for each in campaigns if each.settings(scope.settings.seeds).examples == "first_exposure"
        ]
        papers = first_exposure.draw_examples(scope, self.candidates, anchored) if anchored else {}
        logs = read_logs(scope, self.candidates, campaigns, as_of, as_of)
        return [_Source(each, log, papers.get(each.id)) for each, log in zip(campaigns, logs, strict=True)]

    def batches(self, sources: list[_Source]) -> list[list[_Source]]:
        """Several campaigns' profiles are looked up together: many are the same, and a look-up may read all shards."""
        settings, as_of = self.scope.settings.seeds, self.calendar.as_of
        sizes = [cutoffs.rough_size(each.log, each.campaign.settings(settings), as_of) for each in sources]
        return even_runs(sources, sizes, -(-sum(sizes) // _ROWS_PER_LOOKUP))

    def draft(self, source: _Source) -> _Draft:
        campaign, log, papers = source.campaign, source.log, source.examples
        settings, calendar, day = campaign.settings(self.scope.settings.seeds), self.calendar, self.test_day
        count = partial(cutoffs.count_periods, self.candidates, log, calendar.logs_end, settings.repeat)
        draw = partial(cutoffs.draw_examples, self.candidates, log, settings)
        weekly = cutoffs.enough_periods(count(calendar.periods(settings.training_days, log.start)), settings)
        tested = day is not None and log.start < day
        later = count([(day, min(day + settings.horizon_days, calendar.as_of))] if day and tested else [])
        if papers is None:
            ratio = cutoffs.later_negatives(later["converters"].sum())
            drawn = {"": draw(weekly, cutoffs.TRAINING_NEGATIVES), LATER: draw(later, ratio)}
        else:
            drawn = {"": papers, LATER: papers.since(day or calendar.as_of)}
        rows = {prefix: labelled_rows(campaign.id, examples) for prefix, examples in drawn.items()}
        labels, negatives = rows[""]["label"], int((~rows[""]["label"]).sum())
        forward = papers is None and rows[LATER]["label"].sum() >= _FEWEST_LATER_CONVERTERS
        forward = forward and (labels & (rows[""]["day"] < day)).any()
        facts = SeedSetFacts(
            rows=len(labels),
            positives=len(labels) - negatives,
            negatives=negatives,
            sampling_rate=negatives / drawn[""].all_negatives if negatives else 1.0,
            cutoff_days=len(weekly) if papers is None else None,
            waiting_days=round(drawn[""].waiting_days, 2),
            max_positives=settings.max_positives,
            test_day=day,
            tested_on="later_days" if forward else "user_folds",
        )
        # The paper's rows fall on any day, and are compared with the converters of the cut-off before.
        request = Request.of(self.candidates, log, list(rows.values()), [*weekly["day"], calendar.as_of])
        barred = self.candidates.draws[np.unique(log.converter)][: 0 if settings.repeat else None]
        return _Draft(campaign, rows, {"": weekly, LATER: later}, request, barred, facts)


def _training_days(scope: Scope) -> int:
    """For the cache key: it follows from whether `window_days` is set, which the values alone do not show."""
    return scope.settings.seeds.training_days


def _store(scope: StageScope, drafter: _Drafter, profiles: Profiles, batch: list[_Source]) -> list[Artifact]:
    drafts = list(map(drafter.draft, batch))
    lookup = Lookup(profiles, [draft.request for draft in drafts], drafter.candidates)

    def write(number: int, draft: _Draft, folder: Folder) -> SeedSetFacts:
        for table, (prefix, rows) in enumerate(draft.rows.items()):
            folder.write_table(prefix + tables.ROWS, rows)
            periods = {"periods": draft.periods[prefix].to_numpy()}
            folder.write_arrays(prefix + COLUMNS, lookup.columns(number, table) | periods)
            if not profiles.fits_in_memory:
                folder.write_arrays(prefix + PROFILES, lookup.profiles(number, table))
        folder.write_arrays(NOW, lookup.latest[number].to_arrays() | {"barred": draft.barred})
        return draft.facts

    return [
        scope.build(partial(write, number, draft), draft.campaign, params=_training_days(scope))
        for number, draft in enumerate(drafts)
    ]


def _stored(scope: StageScope, campaigns: list[Campaign]) -> Iterator[Artifact]:
    if not (profiles := Profiles.open(scope)).is_current_format:
        raise InputError(
            "The stored profiles were built by an earlier release, and no campaign can be trained against them. "
            "Do `conv-assets run` once for all campaigns."
        )
    for first in range(0, len(campaigns), _CAMPAIGNS_PER_QUERY):
        drafter = _Drafter(scope, profiles, some := campaigns[first : first + _CAMPAIGNS_PER_QUERY])
        batches = drafter.batches(drafter.sources(some))
        stored = profiles.in_batches(partial(_store, scope, drafter), batches, drafter.candidates.ids)
        yield from chain.from_iterable(stored)


def build_seed_sets(scope: StageScope, campaigns: list[Campaign]) -> list[Artifact]:
    """One row per converter or sampled non-converter, and weekly cut-off day, with their profile from before it."""
    return scope.build_stale(campaigns, partial(_stored, scope), "Seed sets", _training_days(scope))

"""Builds the `seed_set` asset: draws each campaign's examples, looks up their profiles, and stores them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from conv_assets.features.profiles import Profiles
from conv_assets.maths.folds import FOLDS
from conv_assets.project import Scope, StageScope, tables
from conv_assets.project.basics.keys import uniform
from conv_assets.project.basics.runs import split_evenly
from conv_assets.project.store import Artifact, Folder
from conv_assets.project.store.upgrades import format_1
from conv_assets.roster import Campaign
from conv_assets.seeds import cutoffs, first_exposure
from conv_assets.seeds.campaign_logs import SeedInputs, read_calendar, read_candidates, read_logs
from conv_assets.seeds.cutoffs import CampaignLog, Examples
from conv_assets.seeds.lookup import ExampleProfiles, ProfileRequest
from conv_assets.seeds.packing import EXCLUDED_DRAWS
from conv_assets.seeds.seed_set import COLUMNS, NOW, PROFILES, TEST_PREFIX, TRAINING_PREFIX, SeedSetFacts

_CAMPAIGNS_PER_QUERY = 200
_ROWS_PER_LOOKUP = 100_000
_FEWEST_TEST_CONVERTERS = 5
_NO_DRAWS = np.zeros(0)


def build_seed_sets(scope: StageScope, inputs: SeedInputs, campaigns: list[Campaign]) -> list[Artifact]:
    """Return each campaign's seed set, and build those that are missing or out of date."""
    return scope.build_stale(campaigns, partial(_build, scope, inputs), "Seed sets", _cache_params(scope))


def _cache_params(scope: Scope) -> int:
    """Return the training window. It depends on whether `window_days` is set, which the values alone do not show."""
    return scope.settings.seeds.training_days


def _build(scope: StageScope, inputs: SeedInputs, campaigns: list[Campaign]) -> Iterator[Artifact]:
    """Build these campaigns' seed sets, and yield each when it is stored."""
    format_1.require_trainable(inputs.profiles.artifact)
    for start in range(0, len(campaigns), _CAMPAIGNS_PER_QUERY):
        group = campaigns[start : start + _CAMPAIGNS_PER_QUERY]
        sampler = _Sampler(scope, inputs, group)
        batches = sampler.batches(sampler.read_events(inputs, group))
        store = partial(_store_batch, scope, sampler)
        for artifacts in inputs.profiles.in_batches(store, batches, sampler.candidates.ids):
            yield from artifacts


@dataclass(frozen=True)
class _CampaignEvents:
    """What one campaign's examples are drawn from."""

    campaign: Campaign
    log: CampaignLog
    paper_examples: Examples | None
    """The examples themselves, if the campaign's settings ask for the paper's."""


@dataclass(frozen=True)
class _ExampleTable:
    """The training examples or the test examples of one campaign."""

    rows: pd.DataFrame
    """The result of `labelled_rows`."""
    periods: pd.DataFrame
    """The result of `cutoffs.count_periods`."""


@dataclass(frozen=True)
class _Sample:
    """A seed set without its profiles."""

    campaign: Campaign
    training: _ExampleTable
    test: _ExampleTable
    request: ProfileRequest
    """The profiles to look up. Its tables are `training` and then `test`."""
    excluded_draws: np.ndarray
    """The `Candidates.draws` of the converters who cannot be listed again."""
    facts: SeedSetFacts


def labelled_rows(campaign_id: str, examples: Examples) -> pd.DataFrame:
    """Return the table of `SeedSet.examples`: the examples sorted by day and user, with fold, draw and weight.

    Fold and draw depend on the person, so that all of one person's examples stay together.
    """
    types = {"day": np.int32, "label": bool, "known_day": np.int32, "reached": np.int8, "period": np.int32}
    user_ids = pa.array(examples.rows["user_id"].astype("str"))
    order = pc.sort_indices(user_ids).to_numpy()
    order = order[np.argsort(examples.rows["day"].to_numpy()[order], kind="stable")]
    rows = {name: examples.rows[name].to_numpy()[order].astype(dtype) for name, dtype in types.items()}
    person_ids = examples.rows["person_id"].to_numpy()[order]
    _, ranks = np.unique(uniform(person_ids, f"draw {campaign_id}"), return_inverse=True)
    rows["fold"] = (uniform(person_ids, "fold") * FOLDS).astype(np.int8)
    rows["draw"] = ranks.astype(np.int32)
    rows["weight"] = np.where(rows["label"], 1.0, examples.all_negatives / max((~rows["label"]).sum(), 1))
    return pd.DataFrame({"user_id": pd.array(user_ids.take(order), "str"), **rows}, copy=False)


class _Sampler:
    """Draws the examples of a group of campaigns, whose events are read together."""

    def __init__(self, scope: Scope, inputs: SeedInputs, campaigns: list[Campaign]) -> None:
        self.scope = scope
        self.calendar = read_calendar(scope)
        self.candidates = read_candidates(scope, inputs.profiles, campaigns)
        self.test_day = self.calendar.test_day(scope.settings.seeds)

    def read_events(self, inputs: SeedInputs, campaigns: list[Campaign]) -> list[_CampaignEvents]:
        """Read each campaign's events before the as-of day."""
        scope, as_of = self.scope, self.calendar.as_of
        anchored = [
            campaign
            for campaign in campaigns
            if campaign.settings(scope.settings.seeds).examples == "first_exposure"
        ]
        paper_examples = (
            first_exposure.draw_examples(scope, inputs, self.candidates, anchored) if anchored else {}
        )
        logs = read_logs(scope, self.candidates, campaigns, as_of, as_of)
        return [
            _CampaignEvents(campaign, log, paper_examples.get(campaign.id))
            for campaign, log in zip(campaigns, logs, strict=True)
        ]

    def batches(self, all_events: list[_CampaignEvents]) -> list[list[_CampaignEvents]]:
        """Split the campaigns into batches whose profiles are looked up together.

        Campaigns need many of the same profiles, and each look-up may have to read all shards.
        """
        defaults, as_of = self.scope.settings.seeds, self.calendar.as_of
        sizes = [
            cutoffs.rough_size(events.log, events.campaign.settings(defaults), as_of) for events in all_events
        ]
        return split_evenly(all_events, sizes, math.ceil(sum(sizes) / _ROWS_PER_LOOKUP))

    def sample(self, events: _CampaignEvents) -> _Sample:
        """Draw one campaign's training examples and test examples."""
        campaign, log = events.campaign, events.log
        calendar, candidates, test_day = self.calendar, self.candidates, self.test_day
        settings = campaign.settings(self.scope.settings.seeds)

        count = partial(cutoffs.count_periods, candidates, log, calendar.logs_end, settings.repeat)
        weeks = cutoffs.enough_periods(count(calendar.periods(settings.training_days, log.start)), settings)
        if test_day is not None and log.start < test_day:
            test_periods = count([(test_day, min(test_day + settings.horizon_days, calendar.as_of))])
        else:
            test_periods = count([])

        on_cutoff_days = events.paper_examples is None
        if events.paper_examples is None:
            draw = partial(cutoffs.draw_examples, candidates, log, settings)
            training_examples = draw(weeks, cutoffs.TRAINING_NEGATIVES)
            test_examples = draw(test_periods, cutoffs.later_negatives(test_periods["converters"].sum()))
        else:
            training_examples = events.paper_examples
            test_examples = training_examples.since(test_day or calendar.as_of)
        training = labelled_rows(campaign.id, training_examples)
        test = labelled_rows(campaign.id, test_examples)

        can_test_later = (
            on_cutoff_days
            and test["label"].sum() >= _FEWEST_TEST_CONVERTERS
            and (training["label"] & (training["day"] < test_day)).any()
        )
        negatives = int((~training["label"]).sum())
        facts = SeedSetFacts(
            rows=len(training),
            positives=len(training) - negatives,
            negatives=negatives,
            sampling_rate=negatives / training_examples.all_negatives if negatives else 1.0,
            cutoff_days=len(weeks) if on_cutoff_days else None,
            waiting_days=round(training_examples.waiting_days, 2),
            max_positives=settings.max_positives,
            test_day=test_day,
            tested_on="later_days" if can_test_later else "user_folds",
        )
        return _Sample(
            campaign=campaign,
            training=_ExampleTable(training, weeks),
            test=_ExampleTable(test, test_periods),
            # The paper's rows fall on any day, and are compared with the converters of the cut-off before.
            request=ProfileRequest.of(candidates, log, [training, test], [*weeks["day"], calendar.as_of]),
            excluded_draws=_NO_DRAWS if settings.repeat else candidates.draws[np.unique(log.converter)],
            facts=facts,
        )


def _store_batch(
    scope: StageScope, sampler: _Sampler, profiles: Profiles, batch: list[_CampaignEvents]
) -> list[Artifact]:
    """Draw the examples of a batch of campaigns, look up their profiles together, and store each seed set."""
    samples = [sampler.sample(events) for events in batch]
    looked_up = ExampleProfiles(profiles, [sample.request for sample in samples], sampler.candidates)

    def write(number: int, sample: _Sample, folder: Folder) -> SeedSetFacts:
        parts = (TRAINING_PREFIX, sample.training), (TEST_PREFIX, sample.test)
        for table, (prefix, examples) in enumerate(parts):
            folder.write_table(prefix + tables.ROWS, examples.rows)
            periods = {"periods": examples.periods.to_numpy()}
            folder.write_arrays(prefix + COLUMNS, looked_up.columns(number, table) | periods)
            if not profiles.fits_in_memory:
                folder.write_arrays(prefix + PROFILES, looked_up.packed_profiles(number, table))
        folder.write_arrays(
            NOW, looked_up.latest[number].to_arrays() | {EXCLUDED_DRAWS: sample.excluded_draws}
        )
        return sample.facts

    return [
        scope.build(partial(write, number, sample), sample.campaign, params=_cache_params(scope))
        for number, sample in enumerate(samples)
    ]

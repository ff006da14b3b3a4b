"""Exports the score of every profiled user for every active campaign, as one CSV or Parquet file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import repeat
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

from conv_assets.audiences.eligible import could_be_listed, open_population
from conv_assets.audiences.files import write_rows
from conv_assets.audiences.refusals.stored import Refusals
from conv_assets.audiences.selection.population import Shard, require_current_profiles
from conv_assets.evaluation.campaign import SERVABLE
from conv_assets.features.profiles import Profiles
from conv_assets.features.snapshot import Snapshot
from conv_assets.project import Scope
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.progress import log, tracked
from conv_assets.project.store.folder import drafting
from conv_assets.roster import Campaign, read_roster
from conv_assets.training.evaluation_facts import EvaluationFacts
from conv_assets.training.pooled import Pooled
from conv_assets.training.scoring import Model, logits_of

BASELINE = "most_active"
_SCHEMA = pa.schema(
    {"user_id": pa.string(), "campaign_id": pa.string(), "score": pa.float64(), "eligible": pa.bool_()}
)


@contextmanager
def _csv_writer(path: Path) -> Iterator[Callable[[pa.Table], None]]:
    with path.open("wb") as file:
        file.write(f"{','.join(_SCHEMA.names)}\n".encode())
        yield partial(write_rows, file)


@contextmanager
def _parquet_writer(path: Path) -> Iterator[Callable[[pa.Table], None]]:
    with pq.ParquetWriter(path, _SCHEMA) as writer:
        yield writer.write_table


_WRITERS = {".csv": _csv_writer, ".parquet": _parquet_writer}


def score_period(scope: Scope, campaign: Campaign) -> str:
    """Return the words that complete "the probability of converting" for the campaign's stored model.

    The horizon is the one that the model was calibrated for, whatever the settings say today. The audience is not
    consulted, because the list in service is older than the model if the new list was withheld.
    """
    if evaluation := scope.store.find(f"evaluation/{campaign.key}"):
        horizon_days = EvaluationFacts.of(evaluation).horizon_days
    else:
        horizon_days = campaign.settings(scope.settings.seeds).horizon_days
    if horizon_days is None:  # The models of format version 1 have no horizon.
        return "once shown the campaign"
    return f"within {horizon_days} days of {day_date(read_roster(scope).as_of)}"


def _evaluated(scope: Scope, campaigns: list[Campaign]) -> list[Campaign]:
    """Return the campaigns that have a model. One that was added after the last training has none yet."""
    evaluated = [campaign for campaign in campaigns if scope.store.find(f"evaluation/{campaign.key}")]
    if not evaluated:
        raise InputError("No active campaign has a model to score with. Do `conv-assets run`.")
    if waiting := len(campaigns) - len(evaluated):
        log.warning("Campaigns without a model are not scored: %d. `conv-assets run` trains them.", waiting)
    return evaluated


def _score_tables(scope: Scope, model: str | None) -> Iterator[pa.Table]:
    """Yield one table of scores for each shard and campaign."""
    roster, profiles, refusals = read_roster(scope), Profiles.open(scope), Refusals.read(scope)
    require_current_profiles(profiles, roster)
    campaigns = _evaluated(scope, roster.active)
    pooled = Pooled.open(scope)

    @cache
    def models_named(name: str | None) -> list[Model]:
        return [Model.calibrated(scope, pooled, campaign.key, name) for campaign in campaigns]

    def scores_by_campaign(name: str | None, snapshot: Snapshot) -> Iterator[np.ndarray]:
        if name == BASELINE:
            return repeat(snapshot.column("events").astype(np.float64))
        return map(expit, logits_of(models_named(name), pooled.space.encoder.encode(snapshot)))

    with open_population(scope, profiles, campaigns) as population:
        # `max_probability` is a limit on the served model's scores, whichever model's are written.
        has_maximum = population and any(request.settings.max_probability for request in population.requests)
        for shard_index in tracked(range(profiles.shards), profiles.shards, "Scoring shards"):
            snapshot = profiles.shard_at(shard_index, roster.as_of)
            shard = Shard(population, shard_index) if population else None
            profiled_ids = profiles.users(shard_index)["user_id"]
            user_ids, allowed = pa.array(profiled_ids), ~refusals.cover(profiled_ids)
            served = scores_by_campaign(None, snapshot) if model and has_maximum else None
            by_campaign = zip(campaigns, scores_by_campaign(model, snapshot), strict=False)
            for index, (campaign, scores) in enumerate(by_campaign):
                if shard is None:
                    is_eligible = pa.nulls(len(scores), pa.bool_())
                else:
                    is_eligible = could_be_listed(shard, index, next(served) if served else scores)
                columns = [user_ids, pa.repeat(campaign.id, len(scores)), scores, is_eligible]
                yield pa.table(columns, schema=_SCHEMA).filter(allowed)


def write_scores(scope: Scope, out: Path, model: str | None = None) -> None:
    """Write `user_id, campaign_id, score, eligible` for every profiled user and active campaign.

    Opt-outs and users who lack consent are left out. Converters stay in. `eligible` is false for them, and for
    everyone else whom the campaign could not list at any size.

    Args:
        scope: Its store holds the profiles and models to score with.
        out: The file to write. Its name must end in `.csv` or `.parquet`.
        model: The model to use instead of each campaign's served one. A score is the probability of converting within
            the campaign's `horizon_days`, except for `most_active`, whose score is the user's number of events.
    """
    if model not in (None, *SERVABLE, BASELINE):
        raise InputError(f"There is no model {model!r}. Choose from {', '.join([*SERVABLE, BASELINE])}.")
    if (suffix := out.suffix.lower()) not in _WRITERS:
        raise InputError(f"{out}: the file's name must end in .parquet or .csv.")
    if out.resolve().is_relative_to(scope.input.url()):
        raise InputError(f"{out} is inside the input folder. Write the scores somewhere else.")
    try:
        with drafting(out) as draft, _WRITERS[suffix](draft) as write:
            for table in _score_tables(scope, model):
                write(table)
    except OSError as error:
        raise InputError(f"{out} could not be written: {error}") from None

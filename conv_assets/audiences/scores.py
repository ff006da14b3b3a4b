"""Exports the score of every profiled user for every active campaign, as one CSV or Parquet file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

from conv_assets.audiences.files import write_rows
from conv_assets.audiences.refusals.stored import Refusals
from conv_assets.audiences.selection.population import require_current_profiles
from conv_assets.evaluation.campaign import SERVABLE
from conv_assets.features.profiles import Profiles
from conv_assets.project import Scope
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.progress import tracked
from conv_assets.project.store.folder import drafting
from conv_assets.roster import Campaign, read_roster
from conv_assets.training.evaluation_facts import EvaluationFacts
from conv_assets.training.pooled import Pooled
from conv_assets.training.scoring import Model, logits_of

BASELINE = "most_active"
_SCHEMA = pa.schema([("user_id", pa.string()), ("campaign_id", pa.string()), ("score", pa.float64())])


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


def _score_tables(scope: Scope, model: str | None) -> Iterator[pa.Table]:
    """Yield one table of scores for each shard and campaign."""
    roster = read_roster(scope)
    profiles = Profiles.open(scope)
    require_current_profiles(profiles, roster)
    refusals = Refusals.read(scope)
    if model != BASELINE:
        pooled = Pooled.open(scope)
        models = [Model.calibrated(scope, pooled, campaign.key, model) for campaign in roster.active]
    for shard in tracked(range(profiles.shards), profiles.shards, "Scoring shards"):
        snapshot = profiles.shard_at(shard, roster.as_of)
        profiled_ids = profiles.users(shard)["user_id"]
        user_ids = pa.array(profiled_ids)
        allowed = ~refusals.cover(profiled_ids)
        by_campaign = (
            repeat(snapshot.column("events").astype(np.float64))
            if model == BASELINE
            else map(expit, logits_of(models, pooled.space.encoder.encode(snapshot)))
        )
        for campaign, scores in zip(roster.active, by_campaign, strict=False):
            rows = pa.table([user_ids, pa.repeat(campaign.id, len(scores)), scores], schema=_SCHEMA)
            yield rows.filter(allowed)


def write_scores(scope: Scope, out: Path, model: str | None = None) -> None:
    """Write `user_id, campaign_id, score` for every profiled user and active campaign.

    Opt-outs and users who lack consent are left out. Converters stay in.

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

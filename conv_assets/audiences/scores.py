"""The score of every profiled user who has not said no, for every active campaign, as one file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.files import write_rows
from conv_assets.audiences.refusals.stored import Refusals
from conv_assets.audiences.selection.population import current_profiles
from conv_assets.evaluation.campaign import SERVABLE
from conv_assets.project import Scope
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.progress import tracked
from conv_assets.project.store.folder import drafting
from conv_assets.roster import Campaign, read_roster
from conv_assets.training.pooled import Pooled
from conv_assets.training.scoring import Model, logits_of

BASELINE = "most_active"
_SCHEMA = pa.schema([("user_id", pa.string()), ("campaign_id", pa.string()), ("score", pa.float64())])


@contextmanager
def _csv(path: Path) -> Iterator[Callable[[pa.Table], None]]:
    with path.open("wb") as file:
        file.write(f"{','.join(_SCHEMA.names)}\n".encode())
        yield partial(write_rows, file)


@contextmanager
def _parquet(path: Path) -> Iterator[Callable[[pa.Table], None]]:
    with pq.ParquetWriter(path, _SCHEMA) as writer:
        yield writer.write_table


_WRITERS = {".csv": _csv, ".parquet": _parquet}


def score_period(scope: Scope, campaign: Campaign) -> str:
    """What completes "the probability of converting", for the stored model and not for today's settings."""
    if audience := scope.store.find(f"audience/{campaign.key}"):
        facts = AudienceFacts.of(audience)
        days, as_of = facts.horizon_days, day_date(facts.as_of)
    else:
        days, as_of = campaign.settings(scope.settings.seeds).horizon_days, day_date(read_roster(scope).as_of)
    return f"within {days} days of {as_of}" if days else "once shown the campaign"


def _scores(scope: Scope, model: str | None) -> Iterator[pa.Table]:
    """One table for each shard and campaign."""
    roster, profiles, refusals = read_roster(scope), current_profiles(scope), Refusals.read(scope)
    if model != BASELINE:
        pooled = Pooled.open(scope)
        models = [Model.calibrated(scope, pooled, each.key, model) for each in roster.active]
    for shard in tracked(range(profiles.shards), profiles.shards, "Scoring shards"):
        everyone, snapshot = profiles.users(shard)["user_id"], profiles.shard_at(shard, roster.as_of)
        user_ids, allowed = pa.array(everyone), ~refusals.cover(everyone)
        by_campaign = (
            repeat(snapshot.column("events").astype(np.float64))
            if model == BASELINE
            else map(expit, logits_of(models, pooled.space.encoder.encode(snapshot)))
        )
        for campaign, scores in zip(roster.active, by_campaign, strict=False):
            rows = pa.table([user_ids, pa.repeat(campaign.id, len(scores)), scores], schema=_SCHEMA)
            yield rows.filter(allowed)


def write_scores(scope: Scope, out: Path, model: str | None = None) -> None:
    """`user_id, campaign_id, score`, without opt-outs and users who lack consent. Converters stay.

    The score is the probability of converting within the campaign's `horizon_days`, by the named model or
    else the served one. For `most_active` it is the number of events.
    """
    if model not in (None, *SERVABLE, BASELINE):
        raise InputError(f"There is no model {model!r}. Choose from {', '.join([*SERVABLE, BASELINE])}.")
    if (suffix := out.suffix.lower()) not in _WRITERS:
        raise InputError(f"{out}: the file's name must end in .parquet or .csv.")
    if out.resolve().is_relative_to(scope.input.url()):
        raise InputError(f"{out} is inside the input folder. Write the scores somewhere else.")
    try:
        with drafting(out) as draft, _WRITERS[suffix](draft) as write:
            for table in _scores(scope, model):
                write(table)
    except OSError as error:
        raise InputError(f"{out} could not be written: {error}") from None

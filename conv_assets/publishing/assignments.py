"""Adds the lists that are put in service to the permanent record of who was assigned to which group."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.files import group_files
from conv_assets.audiences.incrementality.keeping import ServedList, record_lists
from conv_assets.audiences.incrementality.record import CONTROL, HOLDOUT, LISTS
from conv_assets.audiences.sides import Sides, control_of
from conv_assets.project import Project
from conv_assets.project.digests import coarse_draws
from conv_assets.project.settings.seeds import SeedSettings
from conv_assets.project.store import Artifact
from conv_assets.publishing.history import History, Run


def _assignments(sides: Sides, audience: Artifact, campaign_id: str) -> pd.DataFrame:
    """Return `user, score, group, draw` for all whom the audience chose. Only those held back have a draw."""
    experiments = {CONTROL: control_of(campaign_id), HOLDOUT: HOLDOUT}

    def read(group: str, file: str) -> pa.Table:
        rows = audience.folder.read_table(file, ["user_id", "score"])
        user_ids = rows["user_id"].to_pandas()
        draws = np.full(len(rows), np.nan)
        if group in experiments:
            draws = coarse_draws(sides.draws(user_ids, experiments[group]))
        columns = {"user": sides.key.digests(user_ids), "score": rows["score"].cast(pa.float64())}
        return pa.table(columns | {"group": pa.repeat(group, len(rows)), "draw": draws})

    # Arrow has far less overhead than pandas for each of many small lists.
    return pa.concat_tables(read(group, file) for group, file in group_files(audience).items()).to_pandas()


def _served_list(sides: Sides, run: Run, audience: Artifact) -> ServedList:
    facts = AudienceFacts.of(audience)
    return ServedList(
        audience=audience.id,
        campaign_id=facts.campaign_id,
        as_of=facts.as_of,
        horizon_days=facts.horizon_days or SeedSettings().horizon_days,
        is_forecast=facts.horizon_days is not None and facts.trained_as_of is None,
        control_share=facts.control_share,
        holdout_share=facts.holdout_share,
        example=run.facts["feed"]["example"] or "",
        users=partial(_assignments, sides, audience, facts.campaign_id),
    )


def record_service(project: Project, history: History, opt_outs: np.ndarray) -> None:
    """Record every list of these runs that is not on record yet, and erase the digests in `opt_outs`.

    That is as a rule the run in service. It is more after a kill, or in a folder that an earlier release wrote.
    Damaged lists, and the runs of an example that another has replaced, are passed over.
    """
    recorded_ids = set(LISTS.rows(project)["audience"])
    new_lists: list[ServedList] = []
    example = project.example()
    runs = (run for run in history.runs if example is None or run.facts["feed"]["example"] in (None, example))
    sides = Sides.recorded(project)
    for run in sorted(runs, key=lambda run: (not run.rolled_back, run.number)):
        for audience in run.audiences:
            if audience.id not in recorded_ids and not audience.damaged_files():
                recorded_ids.add(audience.id)
                new_lists.append(_served_list(sides, run, audience))
    ids_in_service = [audience.id for audience in history.in_service.audiences] if history.in_service else []
    record_lists(project, new_lists, ids_in_service, opt_outs)

"""Handing the lists that are put in service to the lasting record of assignments."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.files import GROUPS
from conv_assets.audiences.groups import control_draws, holdout_draws
from conv_assets.incrementality.keeping import Served, record_lists
from conv_assets.incrementality.record import CONTROL, HOLDOUT, LISTS
from conv_assets.project import Project
from conv_assets.publishing.history import History, Run
from conv_assets.roster import NAME as ROSTER
from conv_assets.roster import read_roster
from conv_assets.settings.audience import AudienceSettings
from conv_assets.settings.seeds import SeedSettings
from conv_assets.store import Artifact


def _users(audience: Artifact, campaign_id: str) -> pd.DataFrame:
    """`user_id, score, group, draw`. In Arrow, which has far less overhead for each of many small lists."""
    draws = {CONTROL: lambda user_ids: control_draws(user_ids, campaign_id), HOLDOUT: holdout_draws}

    def read(group: str, file: str) -> pa.Table:
        rows = audience.folder.read_table(file, ["user_id", "score"])
        draw = draws[group](rows["user_id"].to_pandas()) if group in draws else np.full(len(rows), np.nan)
        columns = {"user_id": rows["user_id"].cast(pa.string()), "score": rows["score"].cast(pa.float64())}
        return pa.table(columns | {"group": pa.repeat(group, len(rows)), "draw": draw})

    return pa.concat_tables(
        read(*each) for each in GROUPS.items() if audience.folder.exists(each[1])
    ).to_pandas()


def _of_format_1(project: Project, run: Run, audience: Artifact) -> tuple[str, float]:
    """The campaign's id and control share, which such an audience does not state.

    The run's settings may be those of another campaign's backfill, so the share must also fit the users' draws.
    """
    campaign = read_roster(run.seen_from(project)).campaigns[AudienceFacts.of(audience).key]
    stated = AudienceSettings(control_share=run.facts["settings"]["audience"]["control_share"])
    users = _users(audience, campaign.id)
    draws, held = control_draws(users["user_id"], campaign.id), (users["group"] == CONTROL).to_numpy()
    if not held.any():
        return campaign.id, 0.0
    least, most = np.nextafter(draws[held].max(), 1), draws[~held].min(initial=0.9)
    return campaign.id, float(np.clip(campaign.settings(stated, "audience_").control_share, least, most))


def _served(project: Project, run: Run, audience: Artifact) -> Served | None:
    """None if it can no longer be read."""
    facts = AudienceFacts.of(audience)
    campaign_id, share = facts.campaign_id, facts.control_share
    if audience.damaged_files():
        return None
    if campaign_id is None or share is None:
        if run.artifacts[ROSTER].damaged_files():
            return None
        campaign_id, share = _of_format_1(project, run, audience)
    return Served(
        audience=audience.id,
        campaign_id=campaign_id,
        as_of=facts.as_of,
        horizon_days=facts.horizon_days or SeedSettings().horizon_days,
        is_forecast=facts.horizon_days is not None,
        control_share=share,
        holdout_share=facts.holdout_share,
        example=run.facts["feed"]["example"] or "",
        users=partial(_users, audience, campaign_id),
    )


def record_service(project: Project, history: History, opted_out: pd.Series) -> None:
    """Record every list of these runs that is not on record yet, and erase the opt-outs.

    That is as a rule the run in service. It is more after a kill, or in a folder that an earlier release wrote.
    The runs of an example that another has replaced are passed over.
    """
    known, new, example = set(LISTS.rows(project)["audience"]), list[Served](), project.example()
    runs = (run for run in history.runs if example is None or run.facts["feed"]["example"] in (None, example))
    for run in sorted(runs, key=lambda run: (not run.rolled_back, run.number)):
        for audience in run.audiences:
            if audience.id not in known and (served := _served(project, run, audience)):
                known.add(audience.id)
                new.append(served)
    serving = [each.id for each in history.in_service.audiences] if history.in_service else []
    record_lists(project, new, serving, opted_out)

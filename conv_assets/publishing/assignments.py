"""Handing the lists that are put in service to the lasting record of assignments."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.files import GROUPS
from conv_assets.audiences.incrementality.keeping import Served, record_lists
from conv_assets.audiences.incrementality.record import CONTROL, HOLDOUT, LISTS
from conv_assets.audiences.sides import Sides, control_of
from conv_assets.project import Project
from conv_assets.project.basics.keys import uniform
from conv_assets.project.digests import coarse_draws
from conv_assets.project.settings.audience import AudienceSettings
from conv_assets.project.settings.seeds import SeedSettings
from conv_assets.project.store import Artifact
from conv_assets.publishing.history import History, Run
from conv_assets.roster import NAME as ROSTER
from conv_assets.roster import read_roster


def _users(sides: Sides, audience: Artifact, campaign_id: str) -> pd.DataFrame:
    """Return `user, score, group, draw` for all whom the audience chose. Only those held back have a draw."""
    experiments = {CONTROL: control_of(campaign_id), HOLDOUT: HOLDOUT}

    def read(group: str, file: str) -> pa.Table:
        rows = audience.folder.read_table(file, ["user_id", "score"])
        user_ids, draws = rows["user_id"].to_pandas(), np.full(len(rows), np.nan)
        if group in experiments:
            draws = coarse_draws(sides.draws(user_ids, experiments[group]))
        columns = {"user": sides.key.digests(user_ids), "score": rows["score"].cast(pa.float64())}
        return pa.table(columns | {"group": pa.repeat(group, len(rows)), "draw": draws})

    # Arrow has far less overhead than pandas for each of many small lists.
    return pa.concat_tables(
        read(group, file) for group, file in GROUPS.items() if audience.folder.exists(file)
    ).to_pandas()


def _of_format_1(project: Project, run: Run, audience: Artifact) -> tuple[str, float]:
    """The campaign's id and control share, which such an audience does not state.

    The run's settings may be those of another campaign's backfill, so the share must also fit the users' draws.
    """
    campaign = read_roster(run.seen_from(project)).campaigns[AudienceFacts.of(audience).key]
    stated = AudienceSettings(control_share=run.facts["settings"]["audience"]["control_share"])
    files = [file for file in GROUPS.values() if audience.folder.exists(file)]
    users = pd.concat(audience.folder.read_frame(file, ["user_id"]).assign(file=file) for file in files)
    draws, held = (
        uniform(users["user_id"], control_of(campaign.id)),
        (users["file"] == GROUPS[CONTROL]).to_numpy(),
    )
    if not held.any():
        return campaign.id, 0.0
    least, most = np.nextafter(draws[held].max(), 1), draws[~held].min(initial=0.9)
    return campaign.id, float(np.clip(campaign.settings(stated, "audience_").control_share, least, most))


def _served(project: Project, sides: Sides, run: Run, audience: Artifact) -> Served | None:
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
        users=partial(_users, sides, audience, campaign_id),
    )


def record_service(project: Project, history: History, opt_outs: np.ndarray) -> None:
    """Record every list of these runs that is not on record yet, and erase the digests in `opt_outs`.

    That is as a rule the run in service. It is more after a kill, or in a folder that an earlier release wrote.
    The runs of an example that another has replaced are passed over.
    """
    known, new, example = set(LISTS.rows(project)["audience"]), list[Served](), project.example()
    runs = (run for run in history.runs if example is None or run.facts["feed"]["example"] in (None, example))
    sides = Sides.recorded(project)
    for run in sorted(runs, key=lambda run: (not run.rolled_back, run.number)):
        for audience in run.audiences:
            if audience.id not in known and (served := _served(project, sides, run, audience)):
                known.add(audience.id)
                new.append(served)
    serving = [each.id for each in history.in_service.audiences] if history.in_service else []
    record_lists(project, new, serving, opt_outs)

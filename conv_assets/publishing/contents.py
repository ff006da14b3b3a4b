"""Which artifacts make up a published run, and whether the stored ones belong together."""

from collections.abc import Collection, Iterable, Mapping

from conv_assets.errors import InputError
from conv_assets.project import Project
from conv_assets.roster import NAME as ROSTER
from conv_assets.roster import Roster
from conv_assets.store import Artifact
from conv_assets.training.campaign_models import MODELS

_RESPONSE = ("id_churn", "click_model", "conversion_model", "response_evaluation")
_BASIS = ("user_profiles", "pooled_fit", *_RESPONSE)
"""What a backfill leaves alone."""
SHARED = (*_BASIS, ROSTER, "campaigns", "campaign_vectors", "opt_outs", "report")
PER_CAMPAIGN = ("audience", "evaluation", "held_out", *(f"{model}_model" for model in MODELS))
_NAMED = 5


class Blocked(InputError):
    """The results are not fit to publish."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Nothing was published, and the audiences in service stay. {reason}")


def campaign_names(prefixes: Iterable[str], keys: Collection[str]) -> list[str]:
    return [f"{prefix}/{key}" for prefix in prefixes for key in keys]


def some(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")


def gather(project: Project, roster: Roster, wanted: Collection[str]) -> dict[str, Artifact]:
    """The stored results of the active campaigns, if they are of one week and the `wanted` ones are there."""
    store, keys = project.store, [campaign.key for campaign in roster.active]
    audiences = {key: audience for key in keys if (audience := store.find(f"audience/{key}"))}
    if missing := [key for key in keys if key in wanted and key not in audiences]:
        raise Blocked(f"There is no audience yet for {some(missing)}. Do `conv-assets run`.")
    prefixes = (prefix for prefix in PER_CAMPAIGN if prefix not in ("audience", "held_out"))
    found = {name: store.get(name) for name in (*SHARED, *campaign_names(prefixes, audiences))}
    found |= {audience.name: audience for audience in audiences.values()}

    # A backfill reads the small tables and ad events anew, so what it leaves alone may be older than those.
    moving = {ROSTER, "campaigns", "campaign_vectors", "opt_outs"}
    ids = {name: each.id for name, each in found.items() if name not in moving}
    labelled, report = store.get("labelled_impressions"), found["report"]
    ids[labelled.name], week = labelled.id, found["user_profiles"].built_from[ROSTER]
    stale = [
        name
        for name, each in found.items()
        if any(ids.get(s, id_) != id_ for s, id_ in each.built_from.items())
    ]
    stale += [each.name for each in (labelled, found["id_churn"]) if each.built_from[ROSTER] != week]
    if found["user_profiles"].meta["as_of"] != roster.as_of:
        stale.append("user_profiles")
    reported = {*_RESPONSE, *campaign_names(["audience"], audiences)} <= report.built_from.keys()
    if not reported or report.built_from[ROSTER] != roster.artifact.id:
        stale.append(report.name)
    if stale:
        raise Blocked(
            f"{some(sorted(set(stale)))}: built on older data than the rest, and weeks must not be mixed. "
            "Do `conv-assets run`."
        )
    return found


def require_only(keys: Collection[str], found: Mapping[str, Artifact], served: Mapping[str, str]) -> None:
    """Refuse a backfill of these campaigns if anything else differs from the ids in service."""
    changed = [name for name, artifact in found.items() if served.get(name) != artifact.id]
    if basis := [name for name in changed if name in _BASIS]:
        raise Blocked(
            f"The backfill stands on results ({some(basis)}) of a run that is not in service: one that was "
            "blocked, rolled back or not finished. Do `conv-assets run` for all campaigns."
        )
    if others := sorted({name.partition("/")[2] for name in changed if "/" in name}.difference(keys)):
        raise Blocked(
            f"Other campaigns have stored results that are not in service: {some(others)}. "
            "Do `conv-assets run` for all campaigns."
        )

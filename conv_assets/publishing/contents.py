"""Which artifacts make up a published run, and whether the stored ones belong together."""

from collections.abc import Collection, Iterable, Mapping

from conv_assets.basics.errors import InputError
from conv_assets.features.profiles import ProfileFacts
from conv_assets.roster import NAME as ROSTER
from conv_assets.roster import Roster
from conv_assets.stages.graph import STAGES
from conv_assets.store import Artifact, Store

_KEPT = [stage for stage in STAGES.values() if stage.kept]
SHARED = [stage.name for stage in _KEPT if not stage.per_campaign]
PER_CAMPAIGN = [stage.name for stage in _KEPT if stage.per_campaign]
BASIS = [stage.name for stage in STAGES.values() if not stage.in_backfill and stage.inputs]
"""What is built from the tables and left alone by a backfill."""
_REBUILT = [stage.name for stage in _KEPT if stage.published and stage.in_backfill and not stage.per_campaign]
_NAMED = 5


class Blocked(InputError):
    """The results are not fit to publish."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Nothing was published, and the audiences in service stay. {reason}")


def campaign_names(prefixes: Iterable[str], keys: Collection[str]) -> list[str]:
    return [f"{prefix}/{key}" for prefix in prefixes for key in keys]


def some(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")


def _stale(store: Store, found: dict[str, Artifact], roster: Roster) -> list[str]:
    """Those of the `found` that were built on another version of something than the one they would go out with.

    A backfill reads the small tables and the ad events anew, so what it leaves alone may rest on older versions of
    those. All that it leaves alone must still rest on the profiles or on their roster. What it publishes anew for all
    campaigns, such as the report, must rest on today's.
    """
    basis = {name: store.get(name) for name in BASIS}
    ids = {name: each.id for name, each in (found | basis).items() if "/" in name or name in basis}
    stale = [
        name
        for name, each in (found | basis).items()
        if any(ids.get(source, id_) != id_ for source, id_ in each.built_from.items())
    ]
    profiles, report = found["user_profiles"], found["report"]
    week = profiles.built_from[ROSTER]
    beside = {name: each for name, each in basis.items() if profiles.name not in each.built_from}
    stale += [name for name, each in beside.items() if each.built_from.get(ROSTER, week) != week]
    today = roster.artifact.id
    stale += [name for name in _REBUILT if found[name].built_from.get(ROSTER, today) != today]
    if ProfileFacts.of(profiles).as_of != roster.as_of:
        stale.append(profiles.name)
    reported = {name for name in found if name.partition("/")[0] in STAGES[report.name].inputs}
    if not reported <= report.built_from.keys():
        stale.append(report.name)
    return sorted(set(stale))


def gather(store: Store, roster: Roster, wanted: Collection[str]) -> dict[str, Artifact]:
    """The stored results of the active campaigns, if they are of one week and the `wanted` ones are there."""
    keys = [campaign.key for campaign in roster.active]
    listed = [key for key in keys if store.find(f"audience/{key}")]
    if missing := sorted(set(keys).intersection(wanted).difference(listed)):
        raise Blocked(f"There is no audience yet for {some(missing)}. Do `conv-assets run`.")
    found = {name: store.get(name) for name in (*SHARED, *campaign_names(PER_CAMPAIGN, listed))}
    if stale := _stale(store, found, roster):
        raise Blocked(
            f"{some(stale)}: built on older data than the rest, and weeks must not be mixed. Do `conv-assets run`."
        )
    return found


def require_basis_in_service(store: Store, served: Mapping[str, str]) -> None:
    """Refuse a backfill if what it is fitted against differs from the ids in service."""
    if changed := [name for name in BASIS if name in SHARED and served.get(name) != store.get(name).id]:
        raise Blocked(
            f"The backfill stands on results ({some(changed)}) of a run that is not in service: one that was "
            "blocked, rolled back or not finished. Do `conv-assets run` for all campaigns."
        )

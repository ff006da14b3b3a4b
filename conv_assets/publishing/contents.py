"""Which artifacts make up a published run, and whether the stored ones belong together."""

from collections.abc import Collection, Iterable

from conv_assets.features.profiles import NAME as PROFILES
from conv_assets.features.profiles import ProfileFacts
from conv_assets.project.basics.errors import InputError
from conv_assets.project.store import Artifact, Store
from conv_assets.roster import NAME as ROSTER
from conv_assets.roster import Roster
from conv_assets.stages.graph import STAGES

_KEPT = [stage for stage in STAGES.values() if stage.kept]
SHARED = [stage.name for stage in _KEPT if not stage.per_campaign]
PER_CAMPAIGN = [stage.name for stage in _KEPT if stage.per_campaign]
SLICES = [stage.slices for stage in _KEPT if stage.slices]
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
    campaigns, such as the report, must rest on today's, and leave out none of its inputs.
    """
    basis = {name: store.get(name) for name in BASIS}
    ids = {name: each.id for name, each in (found | basis).items() if "/" in name or name in basis}
    stale = [
        name
        for name, each in (found | basis).items()
        if any(ids.get(source, id_) != id_ for source, id_ in each.built_from.items())
    ]
    profiles, today = found[PROFILES], roster.artifact.id
    week = profiles.built_from[ROSTER]
    beside = {name: each for name, each in basis.items() if PROFILES not in each.built_from}
    stale += [name for name, each in beside.items() if each.built_from.get(ROSTER, week) != week]
    if ProfileFacts.of(profiles).as_of != roster.as_of:
        stale.append(PROFILES)
    for name in _REBUILT:
        sources = found[name].built_from
        needed = {each for each in found if each.partition("/")[0] in STAGES[name].inputs}
        if sources.get(ROSTER, today) != today or not needed <= sources.keys():
            stale.append(name)
    return sorted(set(stale))


def gather(
    store: Store, roster: Roster, wanted: Collection[str], withheld: Collection[str] = ()
) -> dict[str, Artifact]:
    """Return the stored results of the active campaigns, if they are of one week and the `wanted` ones are there.

    `withheld` has the keys of the campaigns that a backfill leaves alone and whose new lists were withheld. Such a
    campaign has an earlier week's list or none, and keeps its models either way.
    """
    keys = [campaign.key for campaign in roster.active]
    listed = [key for key in keys if store.find(f"audience/{key}")]
    if missing := sorted(set(keys).intersection(wanted).difference(listed)):
        raise Blocked(f"There is no audience yet for {some(missing)}. Do `conv-assets run`.")
    withheld = [key for key in keys if key in withheld]
    carried = {
        name: store.get(name) for name in campaign_names(["audience"], sorted({*withheld} & {*listed}))
    }
    names = campaign_names(PER_CAMPAIGN, [key for key in keys if key in listed or key in withheld])
    withheld_lists = set(campaign_names(["audience"], withheld))
    found = {name: store.get(name) for name in (*SHARED, *names) if name not in withheld_lists}
    found |= {name: store.get(name) for each in found.values() for name in each.slices}
    if stale := _stale(store, found, roster):
        raise Blocked(
            f"{some(stale)}: built on older data than the rest, and weeks must not be mixed. Do `conv-assets run`."
        )
    return found | carried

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
"""The assets of which a published run keeps one artifact."""
PER_CAMPAIGN = [stage.name for stage in _KEPT if stage.per_campaign]
"""The assets of which it keeps one artifact for each campaign."""
SLICES = [stage.slices for stage in _KEPT if stage.slices]
"""The prefixes of the further artifacts that hold those assets' rows."""
BASIS = [stage.name for stage in STAGES.values() if not stage.in_backfill and stage.inputs]
"""The assets that are built from the tables, and that a backfill leaves alone."""
_REBUILT = [stage.name for stage in _KEPT if stage.published and stage.in_backfill and not stage.per_campaign]
"""The assets that even a backfill publishes anew for all campaigns, such as the report."""
_MOST_NAMED = 5


class Blocked(InputError):
    """The results are not fit to publish."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"Nothing was published, and the audiences in service stay. {reason}")


def campaign_names(prefixes: Iterable[str], keys: Collection[str]) -> list[str]:
    """Return the artifact name `PREFIX/KEY` for every prefix and campaign key."""
    return [f"{prefix}/{key}" for prefix in prefixes for key in keys]


def abridged(names: list[str]) -> str:
    """Return the first few names for a message, with a count of the rest."""
    first = ", ".join(names[:_MOST_NAMED])
    return f"{first} and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else first


def _stale(store: Store, results: dict[str, Artifact], roster: Roster, trained: Collection[str]) -> list[str]:
    """Return the names of the results that were built on another version of something than would go out with them.

    A backfill reads the small tables and the ad events anew, so what it leaves alone may rest on older versions of
    those. All that it leaves alone must still rest on the profiles or on their roster. What it publishes anew for all
    campaigns, such as the report, must rest on today's roster, and leave out none of its inputs.

    The `trained` results may rest on older data. The examples that they were fitted on then no longer matter.
    """
    basis = {name: store.get(name) for name in BASIS if name in SHARED or not trained}
    artifacts = results | basis
    ids = {name: artifact.id for name, artifact in artifacts.items() if "/" in name or name in basis}
    stale = {
        name
        for name, artifact in artifacts.items()
        if any(ids.get(source, source_id) != source_id for source, source_id in artifact.built_from.items())
    }

    profiles = results[PROFILES]
    profiles_roster = profiles.built_from[ROSTER]
    for name, artifact in basis.items():
        sources = artifact.built_from
        if PROFILES not in sources and sources.get(ROSTER, profiles_roster) != profiles_roster:
            stale.add(name)
    if ProfileFacts.of(profiles).as_of != roster.as_of:
        stale.add(PROFILES)

    todays_roster = roster.artifact.id
    for name in _REBUILT:
        sources = results[name].built_from
        needed = {source for source in results if source.partition("/")[0] in STAGES[name].inputs}
        if sources.get(ROSTER, todays_roster) != todays_roster or not needed <= sources.keys():
            stale.add(name)
    return sorted(stale.difference(trained))


def gather(
    store: Store,
    roster: Roster,
    wanted: Collection[str],
    left_alone: Collection[str] = (),
    trained: Collection[str] = (),
) -> dict[str, Artifact]:
    """Return, by name, the stored artifacts that a published run of the active campaigns would keep.

    Args:
        store: Where the artifacts are looked up.
        roster: The run's campaigns and as-of day.
        wanted: The keys of the campaigns that must have an audience.
        left_alone: The keys of the campaigns that go on as they are in service, because their new lists were withheld
            or they wait for a model. Such a campaign has an earlier day's list or none, and keeps any models.
        trained: The names of the models in service and their evaluations, if they are to go out with newer profiles.

    Raises:
        Blocked: A wanted audience is missing, or the results are not all of one week.
    """
    keys = [campaign.key for campaign in roster.active if campaign.key not in left_alone]
    listed = [key for key in keys if store.find(f"audience/{key}")]
    if missing := sorted(set(keys).intersection(wanted).difference(listed)):
        raise Blocked(f"There is no audience yet for {abridged(missing)}. Do `conv-assets run`.")
    results = {name: store.get(name) for name in (*SHARED, *campaign_names(PER_CAMPAIGN, listed))}
    results |= {name: store.get(name) for artifact in results.values() for name in artifact.slices}
    if stale := _stale(store, results, roster, trained):
        raise Blocked(
            f"{abridged(stale)}: built on older data than the rest, and weeks must not be mixed. Do `conv-assets run`."
        )
    carried_keys = [campaign.key for campaign in roster.active if campaign.key in left_alone]
    carried = filter(None, map(store.find, campaign_names(PER_CAMPAIGN, carried_keys)))
    return results | {artifact.name: artifact for artifact in carried}

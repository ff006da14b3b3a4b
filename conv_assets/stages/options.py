"""What a run is asked to build, and how."""

from dataclasses import dataclass
from datetime import date

from conv_assets.stages import graph
from conv_assets.stages.frozen import REFRESHED


@dataclass(frozen=True)
class RunOptions:
    """Everything that differs from one run to another.

    Attributes:
        wanted: The names of the assets to build. In a re-execution, they include those of the first attempt.
        keys: The keys of the campaigns that the run was launched for. None stands for all active campaigns.
        as_of: Use the events before this day. By default it is the day after the logs end.
        scheduled_for: A scheduled run's day, which the default as-of day may not pass.
        is_replay: The as-of day lies in the past, when undated links between ids may not have been known.
        for_service: The run belongs to the data folder's regular operation. It raises mistakes in the campaigns'
            settings before training, and withdraws opt-outs from the published audiences if it must wait for the
            lock or if an urgent stage fails. Any other run leaves the output folder alone.
        is_refresh: The run fits nothing, and draws its lists with the models in service.
        steps: Those of the `wanted` for which the caller has a step of its own. Only `Runner.overdue` reads it.
    """

    wanted: frozenset[str] = frozenset(graph.STAGES)
    keys: list[str] | None = None
    as_of: date | None = None
    scheduled_for: date | None = None
    is_replay: bool = False
    for_service: bool = False
    is_refresh: bool = False
    steps: frozenset[str] = frozenset()

    @staticmethod
    def backfill(keys: list[str]) -> "RunOptions":
        """Return the options that build these campaigns against the stored profiles and pooled fit."""
        return RunOptions(frozenset(name for name, stage in graph.STAGES.items() if stage.in_backfill), keys)

    @staticmethod
    def refresh(as_of: date | None = None, scheduled_for: date | None = None) -> "RunOptions":
        """Return the options that read the new events, and draw all lists again with the models in service."""
        return RunOptions(REFRESHED, as_of=as_of, scheduled_for=scheduled_for, is_refresh=True)

    @property
    def covers_all(self) -> bool:
        """Whether the run makes a new pooled fit. That outdates every campaign's models, whatever `keys` says."""
        return graph.pooled_fit.name in self.wanted

    @property
    def backfill_keys(self) -> list[str] | None:
        """The campaigns to build against the stored pooled fit, or None if the run builds them all."""
        return None if self.covers_all else self.keys

    @property
    def keeps_day(self) -> bool:
        """Whether the run builds campaigns from the stored profiles, whose as-of day must then stay."""
        return self.keys is not None and graph.user_profiles.name not in self.wanted

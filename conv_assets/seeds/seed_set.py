"""A campaign's stored seed set: labelled users, each with their profile from before the example's day."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa

from conv_assets.features.profiles import Profiles
from conv_assets.features.snapshot import Snapshot
from conv_assets.maths.folds import Split
from conv_assets.project import Scope, tables
from conv_assets.project.basics.lazy import lazy
from conv_assets.project.store import Artifact, Facts
from conv_assets.project.store.facts import Day
from conv_assets.project.store.lineage import require_built_from
from conv_assets.seeds.cutoffs import PERIOD_COLUMNS
from conv_assets.seeds.likeness import Likeness
from conv_assets.seeds.packing import unpack_profiles
from conv_assets.seeds.rules import HABITS, rule_scores

PROFILES, COLUMNS, NOW, LATER = "profiles.arrow", "columns.arrow", "now.arrow", "later/"
ALL = slice(None)
TestedOn = Literal["later_days", "user_folds"]


class SeedSetFacts(Facts):
    """Of the training examples."""

    rows: int
    positives: int
    negatives: int
    sampling_rate: float
    """The share of the non-converters that was drawn."""
    cutoff_days: int | None = None
    """How many there are. None for the paper's examples."""
    waiting_days: float
    max_positives: int | None
    test_day: Day | None = None
    tested_on: TestedOn = "user_folds"


@dataclass(frozen=True)
class SeedSet:
    """The examples that models learn from or, as `later`, those that ask the as-of day's question on the test day."""

    artifact: Artifact
    scope: Scope = field(repr=False, compare=False)
    prefix: str = ""
    """Of the names of its files."""

    @staticmethod
    def open(scope: Scope, key: str) -> "SeedSet":
        return SeedSet(scope.store.get(f"seed_set/{key}"), scope)

    @lazy
    def facts(self) -> SeedSetFacts:
        return SeedSetFacts.of(self.artifact)

    @property
    def teaches(self) -> bool:
        return self.facts.positives > 0 and self.facts.negatives > 0 and self.facts.max_positives != 0

    @property
    def users(self) -> float:
        """How many users the training examples stand for. A user counts on each cut-off day."""
        return self.facts.positives + self.facts.negatives / self.facts.sampling_rate

    @property
    def on_cutoff_days(self) -> bool:
        """False for the paper's examples."""
        return self.facts.cutoff_days is not None

    @property
    def test_day(self) -> int | None:
        return self.facts.test_day

    @property
    def tested_on(self) -> TestedOn:
        return self.facts.tested_on

    @lazy
    def later(self) -> "SeedSet":
        """No model learns from these. There are none if the log or the campaign is too young."""
        return replace(self, prefix=LATER)

    @property
    def reported(self) -> "SeedSet":
        """The examples that the campaign's AUC, lift and calibration are measured on."""
        return self.later if self.tested_on == "later_days" else self

    def _table(self, columns: list[str] | None = None) -> pa.Table:
        return self.artifact.folder.read_table(self.prefix + tables.ROWS, columns)

    def examples(self) -> pd.DataFrame:
        """user_id, day, label, known_day, reached, fold, period, draw, and weight: the users that it stands for."""
        return self._table().to_pandas()

    def snapshot(self, rows: np.ndarray | slice = ALL) -> Snapshot:
        """The examples' profiles, each from before its day.

        They are stored with the seed set only if `user_profiles` is too large to hold in memory. Otherwise they are
        looked up there, so a stage that calls this must have it among its inputs.
        """
        folder = self.artifact.folder
        if folder.exists(self.prefix + PROFILES):
            stored = unpack_profiles(folder.read_arrays(self.prefix + PROFILES))
            return stored if rows is ALL else stored.take(rows)
        profiles = Profiles.open(self.scope)
        require_built_from(self.artifact, profiles.artifact)
        table = self._table(["user_id", "day"])
        table = table if rows is ALL else table.take(np.arange(len(table))[rows])
        return profiles.at(table["user_id"].combine_chunks(), table["day"].to_numpy())

    @lazy
    def rule_scores(self) -> dict[str, np.ndarray]:
        """The examples' scores by each of the marketers' `RULES`."""
        return rule_scores(self._arrays(*HABITS).__getitem__, self.likeness())

    def likeness(self) -> np.ndarray:
        """(examples, `LIKENESS`)"""
        return self._arrays("likeness")["likeness"].T

    def periods(self) -> pd.DataFrame:
        """The campaign's pace: see `cutoffs.count_periods`."""
        return self._periods.copy(deep=False)

    @lazy
    def _periods(self) -> pd.DataFrame:
        return pd.DataFrame(self._arrays("periods")["periods"], columns=PERIOD_COLUMNS)

    def _arrays(self, *names: str) -> dict[str, np.ndarray]:
        return self.artifact.folder.read_arrays(self.prefix + COLUMNS, list(names))

    def likeness_now(self) -> Likeness:
        return Likeness.from_arrays(self.artifact.folder.read_arrays(NOW))

    def barred(self) -> np.ndarray:
        """The `Candidates.draws` of those who cannot be listed on the as-of day because they have converted."""
        return self.artifact.folder.read_arrays(NOW, ["barred"])["barred"]

    @property
    def reached(self) -> np.ndarray:
        return self._table(["reached"])["reached"].to_numpy()

    @lazy
    def split(self) -> Split:
        names = ["label", "fold", "period", "draw", "day", "known_day"]
        labels, folds, periods, draws, days, known_days = (
            each.to_numpy() for each in self._table(names).columns
        )
        test_day, withheld = self.test_day, self.tested_on == "later_days"
        return Split(
            labels,
            folds,
            periods,
            draws,
            days,
            known_days,
            self.facts.max_positives,
            test_day,
            withheld,
        )

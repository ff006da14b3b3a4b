"""A campaign's stored seed set: labelled users, each with their profile from before the example's day."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from conv_assets import tables
from conv_assets.features.snapshot import Snapshot
from conv_assets.maths.folds import Split
from conv_assets.project import Scope
from conv_assets.seeds.likeness import Likeness
from conv_assets.store import Artifact, Facts
from conv_assets.store.facts import Day

PROFILES, PERIODS, NOW, LATER = "profiles.arrow", "periods.parquet", "now.arrow", "later/"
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
    part: str = ""

    @staticmethod
    def open(scope: Scope, key: str) -> "SeedSet":
        return SeedSet(scope.store.get(f"seed_set/{key}"))

    @cached_property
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
    def conversion_rate(self) -> float:
        return self.facts.positives / max(self.users, 1)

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

    @cached_property
    def later(self) -> "SeedSet":
        """No model learns from these. There are none if the log or the campaign is too young."""
        return replace(self, part=LATER)

    @property
    def reported(self) -> "SeedSet":
        """The examples that the campaign's AUC, lift and calibration are measured on."""
        return self.later if self.tested_on == "later_days" else self

    def examples(self) -> pd.DataFrame:
        """user_id, day, label, known_day, reached, fold, period, draw, and weight: the users that it stands for."""
        return self.artifact.folder.read_frame(self.part + tables.ROWS)

    def snapshot(self) -> Snapshot:
        return Snapshot.from_arrays(self.artifact.folder.read_arrays(self.part + PROFILES))

    def summary(self) -> np.ndarray:
        """(examples, `SUMMARY`), without reading the whole snapshot."""
        return self.artifact.folder.read_arrays(self.part + PROFILES, ["summary"])["summary"]

    def likeness(self) -> np.ndarray:
        """(examples, `LIKENESS`)"""
        return self.artifact.folder.read_arrays(self.part + PROFILES, ["likeness"])["likeness"]

    def periods(self) -> pd.DataFrame:
        """The campaign's pace: see `cutoffs.count_periods`."""
        return self.artifact.folder.read_frame(self.part + PERIODS)

    def likeness_now(self) -> Likeness:
        return Likeness.from_arrays(self.artifact.folder.read_arrays(NOW))

    def barred(self) -> np.ndarray:
        """The `Candidates.draws` of those who cannot be listed on the as-of day because they have converted."""
        return self.artifact.folder.read_arrays(NOW, ["barred"])["barred"]

    @property
    def reached(self) -> np.ndarray:
        return self.artifact.folder.read_table(self.part + tables.ROWS, ["reached"])["reached"].to_numpy()

    @cached_property
    def split(self) -> Split:
        names = ["label", "fold", "period", "draw", "day", "known_day"]
        table = self.artifact.folder.read_table(self.part + tables.ROWS, names)
        labels, folds, periods, draws, days, known_days = (column.to_numpy() for column in table.columns)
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

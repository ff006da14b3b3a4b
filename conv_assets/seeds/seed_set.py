"""Reads a campaign's stored seed set: labelled users, each with their profile from before the example's day."""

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
from conv_assets.seeds.packing import EXCLUDED_DRAWS, unpack_profiles
from conv_assets.seeds.rules import HABITS, rule_scores

PROFILES, COLUMNS, NOW = "profiles.arrow", "columns.arrow", "now.arrow"
TRAINING_PREFIX, TEST_PREFIX = "", "later/"
"""What the names of the files of the training examples, and of the test examples, start with."""
ALL = slice(None)
TestedOn = Literal["later_days", "user_folds"]


class SeedSetFacts(Facts):
    """The metadata of a seed set. Its counts are of the training examples."""

    rows: int
    positives: int
    negatives: int
    sampling_rate: float
    """The share of the non-converters that was drawn."""
    cutoff_days: int | None = None
    """The number of cut-off days. None for the paper's examples, which may fall on any day."""
    waiting_days: float
    max_positives: int | None
    test_day: Day | None = None
    tested_on: TestedOn = "user_folds"
    """Whether models are tested on the examples of the test day, or by cross-validation over folds of users."""


@dataclass(frozen=True)
class SeedSet:
    """A reader of one campaign's training examples. Its `later` reads the test examples in the same way.

    An example is a user on a cut-off day, labelled by whether they then converted. The test examples ask on the test
    day what an audience asks on the as-of day: who converts within the horizon?
    """

    artifact: Artifact
    scope: Scope = field(repr=False, compare=False)
    prefix: str = TRAINING_PREFIX
    """Which of the two tables of examples it reads."""

    @staticmethod
    def open(scope: Scope, key: str) -> "SeedSet":
        """Open the stored seed set of the campaign with this key."""
        return SeedSet(scope.store.get(f"seed_set/{key}"), scope)

    @lazy
    def facts(self) -> SeedSetFacts:
        return SeedSetFacts.of(self.artifact)

    @property
    def teaches(self) -> bool:
        """Whether a model can learn from it: it has both classes, and the settings allow some converters."""
        return self.facts.positives > 0 and self.facts.negatives > 0 and self.facts.max_positives != 0

    @property
    def users(self) -> float:
        """How many users the training examples stand for. A user counts on each cut-off day."""
        return self.facts.positives + self.facts.negatives / self.facts.sampling_rate

    @property
    def on_cutoff_days(self) -> bool:
        """Whether the examples fall on weekly cut-off days. False for the paper's examples."""
        return self.facts.cutoff_days is not None

    @property
    def test_day(self) -> int | None:
        """The cut-off day of the test examples, or None if the logs are too short for a test."""
        return self.facts.test_day

    @property
    def tested_on(self) -> TestedOn:
        """How the campaign's models are tested. See `SeedSetFacts.tested_on`."""
        return self.facts.tested_on

    @lazy
    def later(self) -> "SeedSet":
        """The test examples, from which no model learns. There are none if the log or the campaign is too young."""
        return replace(self, prefix=TEST_PREFIX)

    @property
    def reported(self) -> "SeedSet":
        """The examples that the campaign's AUC, lift and calibration are measured on."""
        return self.later if self.tested_on == "later_days" else self

    def _table(self, columns: list[str] | None = None) -> pa.Table:
        return self.artifact.folder.read_table(self.prefix + tables.ROWS, columns)

    def examples(self) -> pd.DataFrame:
        """Return one row for each example, sorted by day and user.

        The columns are:

        - `user_id`, `day` and `label`: the user, the cut-off day, and whether they converted in the period that it
          starts.
        - `known_day`: the day by whose end the label was known.
        - `reached`: whether the campaign's ads reached the user. See `cutoffs.REACHED`.
        - `period`: the number of the stratum. Examples of one stratum can be compared.
        - `fold` and `draw`: the person's fold for cross-validation, and their rank in a random order.
        - `weight`: the number of users that the example stands for.
        """
        return self._table().to_pandas()

    def snapshot(self, rows: np.ndarray | slice = ALL) -> Snapshot:
        """Return the profiles of all examples, or of these rows, each from before its day.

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
        """Return each example's likeness to the earlier converters, as an array of examples × `LIKENESS`."""
        return self._arrays("likeness")["likeness"].T

    def periods(self) -> pd.DataFrame:
        """Return the campaign's users and converters in each period. See `cutoffs.count_periods`."""
        return self._periods.copy(deep=False)

    @lazy
    def _periods(self) -> pd.DataFrame:
        return pd.DataFrame(self._arrays("periods")["periods"], columns=PERIOD_COLUMNS)

    def _arrays(self, *names: str) -> dict[str, np.ndarray]:
        return self.artifact.folder.read_arrays(self.prefix + COLUMNS, list(names))

    def likeness_now(self) -> Likeness:
        """Return what compares users with the campaign's converters on the as-of day."""
        return Likeness.from_arrays(self.artifact.folder.read_arrays(NOW))

    def excluded_draws(self) -> np.ndarray:
        """Return the `Candidates.draws` of those who cannot be listed on the as-of day because they have converted."""
        return self.artifact.folder.read_arrays(NOW, [EXCLUDED_DRAWS])[EXCLUDED_DRAWS]

    @property
    def reached(self) -> np.ndarray:
        """The column `reached` of the `examples`."""
        return self._table(["reached"])["reached"].to_numpy()

    @lazy
    def split(self) -> Split:
        """The examples' labels, folds and days, from which training and validation rows are chosen."""
        table = self._table(["label", "fold", "period", "draw", "day", "known_day"])
        labels, folds, periods, draws, days, known_days = (column.to_numpy() for column in table.columns)
        withheld = self.tested_on == "later_days"
        return Split(
            labels, folds, periods, draws, days, known_days, self.facts.max_positives, self.test_day, withheld
        )

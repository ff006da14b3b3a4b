"""Which campaigns the study measures, and the rows that each brings to it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from conv_assets.maths.design import Rows
from conv_assets.maths.folds import Split
from conv_assets.project import Project
from conv_assets.project.basics.keys import uniform
from conv_assets.roster import read_roster
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.study.estimates import BUCKETS, HeldOutAuc
from conv_assets.training.campaigns import CampaignView
from conv_assets.training.corpus import Corpus

GROUPS = ("large", "medium", "small")
MEASURED = "measured"
LENDS = "lends its data"
FEWEST_CONVERTERS = 10
ALL = 5000
"""The paper's largest x. No campaign learns from more converters."""
_MOST_MEASURED = 20
_MOST_LENDING = 30
_MOST_OF_A_CLASS = 7500


def size_groups(count: int) -> np.ndarray:
    """Name the groups of `count` campaigns in falling order of size: two in ten are large, three medium, five small."""
    place = np.searchsorted([0.2, 0.5], (np.arange(count) + 0.5) / max(count, 1))
    place[:1] = 0
    return np.array(GROUPS)[place]


def _evenly_spaced(index: pd.Index, most: int) -> pd.Index:
    """Select up to `most` entries, evenly spaced from the first to the last."""
    return index[np.linspace(0, len(index) - 1, min(most, len(index))).round().astype(int)]


def assign_roles(campaigns: pd.DataFrame) -> pd.DataFrame:
    """Sort the campaigns by size, and add each one's `rank`, size `group` and `role` in the study.

    `campaigns` has `campaign_id` and `converters`, and two columns that are dropped: `comparable`, the converters
    that an AUC can use, and `pooled`, whether the campaign shares its data.
    """
    table = campaigns.sort_values(["converters", "campaign_id"], ascending=[False, True], ignore_index=True)
    pooled = table.pop("pooled")
    measurable = table.index[pooled & (table.pop("comparable") >= FEWEST_CONVERTERS)]
    measured = _evenly_spaced(measurable, _MOST_MEASURED)
    table.insert(0, "rank", table.index + 1)
    table["group"] = pd.Series(size_groups(len(measurable)), measurable, dtype="str")
    table["role"] = np.where(pooled, "not sampled", "nothing to share")
    table.loc[_evenly_spaced(table.index[pooled].difference(measured), _MOST_LENDING), "role"] = LENDS
    table.loc[measured, "role"] = MEASURED
    return table


def _study_rows(split: Split) -> np.ndarray:
    """Return a mask of the examples that the study uses, with a limit on each class."""
    return split.sample(split.labels, _MOST_OF_A_CLASS) | split.sample(~split.labels, _MOST_OF_A_CLASS)


def campaign_table(project: Project, corpus: Corpus) -> pd.DataFrame:
    """Return one row per active campaign, largest first, with its counts and its role in the study."""
    pooled = {campaign.id for campaign in corpus.campaigns}
    rows = []
    for campaign in read_roster(project).active:
        seed_set = SeedSet.open(project, campaign.key)
        split = seed_set.split
        counts = int(split.labels.sum()), round(seed_set.users), split.pairs(_study_rows(split)).positives
        rows.append((campaign.id, campaign.name, *counts, campaign.id in pooled))
    types = {
        "campaign_id": str,
        "name": str,
        "converters": int,
        "users": int,
        "comparable": int,
        "pooled": bool,
    }
    return assign_roles(pd.DataFrame(rows, columns=list(types)).astype(types))


@dataclass(frozen=True)
class Cohort:
    """One campaign's examples in the study.

    Attributes:
        id: The campaign's id.
        rows: The examples' features and labels.
        split: The examples' folds and periods.
        buckets: (examples,). The bucket of each example's user: see `estimates.BUCKETS`.
        view: The campaign's view of the pooled features.
    """

    id: str
    rows: Rows
    split: Split
    buckets: np.ndarray
    view: CampaignView

    def training(self, fold: int, draw: int) -> tuple[Rows, Split]:
        """Sample the examples outside `fold` that one draw learns from.

        The non-converters stay the same however x then caps the converters.
        """
        draws = np.random.default_rng([draw, fold, *self.id.encode()]).random(len(self.buckets))
        split = replace(self.split, draws=draws)
        allowed = split.training(fold)
        positives = split.sample(allowed & split.labels, ALL)
        negatives = split.sample(allowed & ~split.labels, int(np.clip(6 * positives.sum(), 1000, ALL)))
        chosen = np.flatnonzero(positives | negatives)
        return self.rows.take(chosen), split.take(chosen)

    def test(self, fold: int) -> tuple[Rows, HeldOutAuc]:
        """Return the examples of a fold, and what measures scores on them."""
        chosen = np.flatnonzero(self.split.folds == fold)
        return self.rows.take(chosen), HeldOutAuc(self.split.take(chosen), self.buckets[chosen])


def load_cohorts(corpus: Corpus) -> list[Cohort]:
    """Load a cohort for each campaign of the corpus, in its order."""
    cohorts = []
    for position, (campaign, seed_set) in enumerate(zip(corpus.campaigns, corpus.seed_sets, strict=True)):
        kept = np.flatnonzero(_study_rows(seed_set.split))
        buckets = (uniform(seed_set.examples()["user_id"], "study") * BUCKETS).astype(int)
        rows = corpus.rows(position).take(kept)
        split = replace(seed_set.split.take(kept), withheld=False)
        cohorts.append(Cohort(campaign.id, rows, split, buckets[kept], corpus.view(position)))
    return cohorts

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
from conv_assets.study.estimates import BUCKETS, Judge
from conv_assets.training.campaigns import CampaignView
from conv_assets.training.corpus import Corpus

GROUPS = ("large", "medium", "small")
MEASURED, LENDS = "measured", "lends its data"
FEWEST_CONVERTERS = 10
ALL = 5000
"""The paper's largest x. No campaign learns from more converters."""
_MOST_MEASURED, _MOST_LENDING = 20, 30
_MOST_OF_A_CLASS = 7500


def size_groups(count: int) -> np.ndarray:
    """For campaigns in falling order of size: two in ten are large, three medium and five small."""
    place = np.searchsorted([0.2, 0.5], (np.arange(count) + 0.5) / max(count, 1))
    place[:1] = 0
    return np.array(GROUPS)[place]


def _spread(index: pd.Index, most: int) -> pd.Index:
    """At most `most`, evenly spaced from the first to the last."""
    return index[np.linspace(0, len(index) - 1, min(most, len(index))).round().astype(int)]


def assign_roles(campaigns: pd.DataFrame) -> pd.DataFrame:
    """From campaign_id, converters, `comparable` converters and `pooled`: adds rank, group and role."""
    table = campaigns.sort_values(["converters", "campaign_id"], ascending=[False, True], ignore_index=True)
    pooled = table.pop("pooled")
    able = table.index[pooled & (table.pop("comparable") >= FEWEST_CONVERTERS)]
    measured = _spread(able, _MOST_MEASURED)
    table.insert(0, "rank", table.index + 1)
    table["group"] = pd.Series(size_groups(len(able)), able, dtype="str")
    table["role"] = np.where(pooled, "not sampled", "nothing to share")
    table.loc[_spread(table.index[pooled].difference(measured), _MOST_LENDING), "role"] = LENDS
    table.loc[measured, "role"] = MEASURED
    return table


def _kept(split: Split) -> np.ndarray:
    return split.sample(split.labels, _MOST_OF_A_CLASS) | split.sample(~split.labels, _MOST_OF_A_CLASS)


def campaign_table(project: Project, corpus: Corpus) -> pd.DataFrame:
    """One row per active campaign, largest first."""
    pooled, rows = {campaign.id for campaign in corpus.campaigns}, []
    for campaign in read_roster(project).active:
        seed_set = SeedSet.open(project, campaign.key)
        split = seed_set.split
        counts = int(split.labels.sum()), round(seed_set.users), split.pairs(_kept(split)).positives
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
    """One campaign's examples, with the bucket of each one's user."""

    id: str
    rows: Rows
    split: Split
    buckets: np.ndarray
    view: CampaignView

    def training(self, fold: int, draw: int) -> tuple[Rows, Split]:
        """What one draw may learn from. The non-converters stay the same however x caps the converters."""
        luck = np.random.default_rng([draw, fold, *self.id.encode()]).random(len(self.buckets))
        split = replace(self.split, draws=luck)
        allowed = split.training(fold)
        positives = split.sample(allowed & split.labels, ALL)
        negatives = split.sample(allowed & ~split.labels, int(np.clip(6 * positives.sum(), 1000, ALL)))
        chosen = np.flatnonzero(positives | negatives)
        return self.rows.take(chosen), split.take(chosen)

    def test(self, fold: int) -> tuple[Rows, Judge]:
        chosen = np.flatnonzero(self.split.folds == fold)
        return self.rows.take(chosen), Judge(self.split.take(chosen), self.buckets[chosen])


def load_cohorts(corpus: Corpus) -> list[Cohort]:
    cohorts = []
    for position, (campaign, seed_set) in enumerate(zip(corpus.campaigns, corpus.seed_sets, strict=True)):
        kept = np.flatnonzero(_kept(seed_set.split))
        buckets = (uniform(seed_set.examples()["user_id"], "study") * BUCKETS).astype(int)
        rows, split = corpus.rows(position).take(kept), replace(seed_set.split.take(kept), withheld=False)
        cohorts.append(Cohort(campaign.id, rows, split, buckets[kept], corpus.view(position)))
    return cohorts

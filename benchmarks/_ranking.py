"""Judges rankings against who converted next, and compares two of them.

Each pair of a campaign and an as-of day weighs the same. Where views are logged, a converter is compared with the users
whom the ads did, or did not, reach as well; the figures `among_all` compare with everyone. Intervals are 95%, paired,
and clustered by converter. The many users who did not convert are taken as known.
"""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from benchmarks._cases import Case

TOP_SHARE = 0.05
"""Lift is measured among this share of the users."""
CAMPAIGN_DAY = ["day", "campaign"]
_UNSCORED = -1e30


def _placements(scores: np.ndarray, converted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for each converter the share of the others that they outrank, and their lift: 20 if among the best 5%."""
    outranked = rankdata(scores)[converted] - rankdata(scores[converted])
    first_rank = rankdata(-scores, "min")[converted]
    last_rank = rankdata(-scores, "max")[converted]
    chance_of_top = (TOP_SHARE * len(scores) - first_rank + 1) / (last_rank - first_rank + 1)
    return outranked / max((~converted).sum(), 1), chance_of_top.clip(0, 1) / TOP_SHARE


def judge(case: Case, scores: pd.DataFrame) -> pd.DataFrame:
    """Return one row per campaign and converter, from scores with a row per user and a column per campaign."""
    ages = case.ages()
    rows = []
    for campaign, outcome in case.outcomes():
        converted = outcome["converted"].to_numpy()
        if converted.sum() < case.fewest_converters:
            continue
        user_scores = scores[campaign].reindex(outcome.index).fillna(_UNSCORED).to_numpy()
        was_reached = outcome["reached"].to_numpy()
        among_alike = np.zeros((2, len(user_scores)))
        for group in (was_reached, ~was_reached):
            among_alike[:, group & converted] = _placements(user_scores[group], converted[group])
        auc, lift = among_alike[:, converted]
        auc_among_all, lift_among_all = (
            _placements(user_scores, converted) if was_reached.any() else (auc, lift)
        )
        columns = {
            "day": case.as_of,
            "campaign": campaign,
            "user": outcome.index[converted],
            "age": ages[campaign],
            "auc": auc,
            "lift": lift,
            "auc_among_all": auc_among_all,
            "lift_among_all": lift_among_all,
        }
        rows.append(pd.DataFrame(columns))
    return pd.concat(rows, ignore_index=True)


def mean_of(rows: pd.DataFrame, figure: str) -> float:
    """Return the mean of a column of `judge`'s rows, over campaigns and days."""
    return round(float(rows.groupby(CAMPAIGN_DAY)[figure].mean().mean()), 4)


def lead_of(ours: pd.DataFrame, theirs: pd.DataFrame, figure: str) -> list[float]:
    """Return by how much our mean of a figure exceeds theirs, and the two ends of its interval."""
    both = ours.merge(theirs, on=[*CAMPAIGN_DAY, "user"], suffixes=("", "_theirs"))
    both["lead"] = both[figure] - both[f"{figure}_theirs"]
    groups = both.groupby(CAMPAIGN_DAY)["lead"]
    lead = groups.mean().mean()
    size = groups.transform("size")
    deviation = (both["lead"] - groups.transform("mean")) / np.sqrt(size * (size - 1))
    # A campaign's only converter has no others to deviate from, so the overall mean stands in.
    influence = deviation.where(size > 1, both["lead"] - lead) / groups.ngroups
    margin = 1.96 * np.linalg.norm(influence.groupby(both["user"]).sum())
    return [round(float(bound), 4) for bound in (lead, lead - margin, lead + margin)]

"""From the users whom a campaign chose to its artifact: lists, upload files and facts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from conv_assets.audiences import groups, last_week, uploads
from conv_assets.audiences.facts import AudienceFacts
from conv_assets.audiences.files import CHANGES, CONTROL, GROUPS, describe_lists, write_aliases, write_lists
from conv_assets.audiences.objectives import OBJECTIVES
from conv_assets.audiences.selection.census import Census
from conv_assets.audiences.selection.profit import Optimum, gains
from conv_assets.audiences.selection.ranking import Target
from conv_assets.audiences.selection.requests import AudienceRequest
from conv_assets.audiences.sides import Sides
from conv_assets.audiences.uploads import Reach
from conv_assets.audiences.uploads.base import Place
from conv_assets.people import People
from conv_assets.project import tables
from conv_assets.project.basics.ids import among
from conv_assets.project.store import Folder
from conv_assets.training.evaluation_facts import EvaluationFacts

_ALWAYS_COUNTED = ("opted_out", "converted", "machine_like")


@dataclass(frozen=True)
class Draft:
    """One campaign's audience, chosen but not yet written."""

    k: int
    order: AudienceRequest
    as_of: int
    census: Census
    target: Target
    optimum: Optimum | None
    tally: np.ndarray
    """See `Target.tally`."""
    chosen: np.ndarray
    """Candidates, best first."""
    user_ids: pd.Series
    """The ids of the chosen users, in the same order."""
    sides: Sides

    def _lists(self) -> dict[str, pd.DataFrame]:
        settings = self.order.settings
        columns = {"user_id": self.user_ids, "score": self.chosen["score"], "rank": 0}
        rows = pd.DataFrame(columns | {OBJECTIVES[settings.objective].column: self.chosen["worth"]})
        members, *kept_back = (
            rows[self.chosen["group"] == k].reset_index(drop=True) for k in range(len(GROUPS))
        )
        lists = {tables.ROWS: members.assign(rank=members.index + 1)}
        shares = settings.control_share, settings.holdout_share
        for file, users, share in zip(list(GROUPS.values())[1:], kept_back, shares, strict=True):
            if share:
                lists[file] = users.drop(columns="rank")
        return lists

    def _expected(self) -> dict[str, Any]:
        settings, members = self.order.settings, self.chosen[self.chosen["group"] == groups.MEMBER]
        scores, worths, values = members["score"], members["worth"], members["value"]
        revenue, is_causal = scores @ values, OBJECTIVES[settings.objective].counts_added_conversions
        return {
            # Rounded, since the sum over shards depends on their number in its last digits.
            "eligible_mean_score": float(f"{self.tally[0] / max(self.target.eligible, 1):.6g}"),
            "expected_revenue": round(revenue, 2) if revenue > 0 else None,
            "expected_added_conversions": worths.sum() if is_causal else None,
            "most_profitable": self.optimum and self.optimum.facts,
            "expected_profit": self.optimum and round(gains(settings, scores, worths, values).sum(), 2),
        }

    def _short_by(self, members: int) -> int:
        passed_over = round((self.tally[1] - len(self.chosen)) * self.target.member_share)
        return min(self.target.size - members, passed_over)

    def _warning(self, members: int) -> str | None:
        settings, left_out, start = self.order.settings, self.census.left_out[self.k], "is empty"
        counts = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items() if count)
        if short_by := self._short_by(members):
            start = f"has {members:,} of {members + short_by:,} users" if members else start
            cause = "under audience.max_per_user, the others went to other campaigns. Raise it, or ask for fewer users"
        elif members:
            return None
        elif self.optimum and settings.most_profitable and not self.optimum.facts.users:
            cause = "no size is expected to earn back its cost_per_user"
        elif self.tally[1]:
            cause = "all who could be listed are in a control group"
        elif self.target.eligible:
            is_floored = settings.min_probability
            cause = (
                "nobody reaches audience.min_probability"
                if is_floored
                else "the ad is expected to win nobody"
            )
        elif left_out["converted"]:
            cause = (
                f"everyone who may be listed has converted already ({counts}). To keep earlier converters, set "
                "repeat = true, under [seeds] or in the campaign's row of campaigns"
            )
        else:
            cause = f"every user is left out ({counts})"
        return f"The audience of {self.order.campaign.id} {start}: {cause}."

    def _upload(
        self,
        folder: Folder,
        name: str,
        lists: dict[str, pd.DataFrame],
        reach: Reach,
    ) -> dict[str, Any]:
        order, ids, control = (
            self.order,
            reach.sharing["user_id"],
            self.user_ids[self.chosen["group"] == groups.CONTROL],
        )
        refusing = among(ids, self.census.refused)
        kept_back = self.sides.is_held_out(ids, order.settings.holdout_share) | among(ids, control)
        barred = {
            "audience": refusing | kept_back | among(ids, self.census.spent[self.k]),
            "control": refusing,
        }
        published = [
            uploads.places_of(each, self.as_of) for each in filter(None, [order.previous, *order.since])
        ]

        def write(group: str) -> tuple[Any, dict[str, int]]:
            place, earlier = Place(folder, name, group), [each[group] for each in published]
            listed = lists[GROUPS[group]]["user_id"]
            return uploads.write_uploads(place, order.settings, listed, reach, barred[group], earlier)

        written, skipped = write("audience")
        return {
            "uploads": written,
            "skipped": skipped,
            "exclusions": write("control")[0] if CONTROL in lists else {},
        }

    def write(self, reach: Reach, people: People, folder: Folder) -> AudienceFacts:
        """Fill the audience's folder. `reach` includes the chosen users."""
        order, settings, previous = self.order, self.order.settings, self.order.previous
        name, lists, unnamed, result = f"audience/{order.campaign.key}", self._lists(), 0, None
        members = lists[tables.ROWS]["user_id"]
        if previous:
            lists[CHANGES], unnamed = last_week.changes(members, previous, self.census.refused, people)
            result = last_week.result(self.census.last_week[self.k], previous, self.as_of)
        write_lists(folder, name, lists)
        write_aliases(folder, reach.aliases, self.user_ids)
        counts, left_out = describe_lists(lists), self.census.left_out[self.k]
        if unnamed:
            counts["removed"] += unnamed
        return AudienceFacts(
            key=order.campaign.key,
            campaign_id=order.campaign.id,
            as_of=self.as_of,
            model=EvaluationFacts.of(order.evaluation).served,
            objective=settings.objective,
            horizon_days=order.seeds.horizon_days,
            score_means=f"The probability of converting within {order.seeds.horizon_days} days.",
            eligible=self.target.eligible,
            left_out={
                reason: count for reason, count in left_out.items() if count or reason in _ALWAYS_COUNTED
            },
            only="; ".join(map(str, order.only)) or None,
            max_per_user=settings.max_per_user,
            short_by=self._short_by(len(members)),
            control_share=settings.control_share,
            holdout_share=settings.holdout_share,
            last_week=result,
            warning=self._warning(len(members)),
            **counts,
            **self._expected(),
            **self._upload(folder, name, lists, reach),
        )

"""Writes the users whom a campaign has selected as its `audience` artifact: the lists, upload files and facts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from conv_assets.audiences import groups, last_week, uploads
from conv_assets.audiences.facts import AudienceFacts, Upload
from conv_assets.audiences.files import (
    CHANGES,
    CONTROL,
    GROUPS,
    HOLDOUT,
    describe_lists,
    write_aliases,
    write_lists,
)
from conv_assets.audiences.objectives import OBJECTIVES
from conv_assets.audiences.selection.counting import Eligibility
from conv_assets.audiences.selection.profit import ProfitOptimum, expected_profits
from conv_assets.audiences.selection.ranking import SelectionRule
from conv_assets.audiences.selection.reaches import member_reaches
from conv_assets.audiences.selection.requests import AudienceRequest
from conv_assets.audiences.sides import Sides
from conv_assets.audiences.uploads import Identifiers
from conv_assets.audiences.uploads.base import UploadFiles
from conv_assets.people import People
from conv_assets.project import tables
from conv_assets.project.basics.ids import is_in
from conv_assets.project.store import Folder
from conv_assets.training.evaluation_facts import EvaluationFacts

_ALWAYS_COUNTED = ("opted_out", "converted", "machine_like")
"""The reasons for leaving users out that the facts list even with a count of 0."""


@dataclass(frozen=True)
class SelectedAudience:
    """One campaign's audience, selected but not yet written.

    Attributes:
        request: The campaign and its settings.
        as_of: The run's as-of day.
        rule: The size and thresholds by which the users were selected.
        eligibility: How many users could be selected, and why the others could not.
        optimum: The most profitable size, if the campaign has costs.
        score_sample: Sorted scores of some eligible users, unless the audience is simply the best by score.
        eligible_score_sum: The sum of all eligible users' scores.
        qualified: The number of eligible users who pass the rule's thresholds.
        candidates: The `CANDIDATE` records of the members and control users, in rank order.
        user_ids: The ids of the selected users, in rank order.
        refused_ids: Those who have opted out or lack consent, of last week's users and of those who share a contact.
        sides: The draws that put users into the holdout.
    """

    request: AudienceRequest
    as_of: int
    rule: SelectionRule
    eligibility: Eligibility
    optimum: ProfitOptimum | None
    score_sample: np.ndarray | None
    eligible_score_sum: float
    qualified: int
    candidates: np.ndarray
    user_ids: pd.Series
    refused_ids: pd.Series
    sides: Sides

    def write(self, identifiers: Identifiers, people: People, folder: Folder) -> AudienceFacts:
        """Fill the artifact's folder, and return its facts. `identifiers` must cover the selected users."""
        request, settings = self.request, self.request.settings
        name = f"audience/{request.campaign.key}"
        lists = self._lists()
        members = lists[tables.ROWS]["user_id"]
        unnamed_removals, previous_outcome = 0, None
        if request.previous:
            lists[CHANGES], unnamed_removals = last_week.changes(
                members, request.previous, self.refused_ids, people
            )
        if request.last_week:
            previous_outcome = last_week.summarize(self.eligibility.last_week, request.last_week, self.as_of)
        write_lists(folder, name, lists)
        write_aliases(folder, identifiers.aliases, self.user_ids)
        counts = describe_lists(lists)
        if unnamed_removals:
            counts["removed"] += unnamed_removals
        return AudienceFacts(
            key=request.campaign.key,
            campaign_id=request.campaign.id,
            as_of=self.as_of,
            model=EvaluationFacts.of(request.evaluation).served,
            trained_as_of=request.trained_as_of,
            objective=settings.objective,
            horizon_days=request.seeds.horizon_days,
            score_means=f"The probability of converting within {request.seeds.horizon_days} days.",
            eligible=self.rule.eligible,
            left_out={
                reason: count
                for reason, count in self.eligibility.left_out.items()
                if count or reason in _ALWAYS_COUNTED
            },
            only=request.filter.only,
            traits={name: trait.describe() for name, trait in request.filter.traits.items()},
            cool_off_days=request.filter.cool_off_days,
            max_probability=settings.max_probability,
            budget=settings.budget,
            cost_per_user=settings.cost_per_user,
            max_per_user=settings.max_per_user,
            short_by=self._short_by(len(members)),
            control_share=settings.control_share,
            holdout_share=settings.holdout_share,
            last_week=previous_outcome,
            warning=self._warning(len(members)),
            **counts,
            **self._expectations(),
            **self._write_uploads(folder, name, lists, identifiers),
        )

    def _lists(self) -> dict[str, pd.DataFrame]:
        """Return, by file name, the members and whichever control groups the settings ask for."""
        settings = self.request.settings
        rows = pd.DataFrame({"user_id": self.user_ids, "score": self.candidates["score"], "rank": 0})
        rows[OBJECTIVES[settings.objective].column] = self.candidates["utility"]

        def rows_of(group: int) -> pd.DataFrame:
            return rows[self.candidates["group"] == group].reset_index(drop=True)

        members = rows_of(groups.MEMBER)
        lists = {tables.ROWS: members.assign(rank=members.index + 1)}
        if settings.control_share:
            lists[CONTROL] = rows_of(groups.CONTROL).drop(columns="rank")
        if settings.holdout_share:
            lists[HOLDOUT] = rows_of(groups.HELD_OUT).drop(columns="rank")
        return lists

    def _expectations(self) -> dict[str, Any]:
        """Return the fields of `AudienceFacts` that forecast what the members will do."""
        settings = self.request.settings
        members = self.candidates[self.candidates["group"] == groups.MEMBER]
        scores, utilities, values = members["score"], members["utility"], members["value"]
        revenue = scores @ values
        expectations = {
            # Rounded, since the last digits of a sum over shards depend on the number of shards.
            "eligible_mean_score": float(f"{self.eligible_score_sum / max(self.rule.eligible, 1):.6g}"),
            "expected_revenue": round(revenue, 2) if revenue > 0 else None,
            "member_reaches": member_reaches(scores, self.score_sample),
        }
        if OBJECTIVES[settings.objective].counts_added_conversions:
            expectations["expected_added_conversions"] = utilities.sum()
        if self.optimum:
            expectations["most_profitable"] = self.optimum.facts
            expectations["expected_profit"] = round(
                expected_profits(settings, scores, utilities, values).sum(), 2
            )
        return expectations

    def _short_by(self, members: int) -> int:
        """Return how many members are missing because qualified users went to other campaigns."""
        if self.request.settings.budget:  # The sizes were chosen with `max_per_user` in view.
            return 0
        passed_over = round((self.qualified - len(self.candidates)) * self.rule.member_share)
        return min(self.rule.size - members, passed_over)

    def _warning(self, members: int) -> str | None:
        """Return a sentence that explains an empty or short audience, or None if it is neither."""
        subject = f"The audience of {self.request.campaign.id}"
        if short_by := self._short_by(members):
            state = f"has {members:,} of {members + short_by:,} users" if members else "is empty"
            return (
                f"{subject} {state}: under audience.max_per_user, the others went to other campaigns. "
                "Raise it, or ask for fewer users."
            )
        return None if members else f"{subject} is empty: {self._why_empty()}."

    def _why_empty(self) -> str:
        settings, left_out = self.request.settings, self.eligibility.left_out
        if self.optimum and settings.most_profitable and not self.optimum.facts.users:
            return "no size is expected to earn back its cost_per_user"
        if self.request.leak_ceiling == 0:
            return (
                "a campaign that fails no_likely_leak gets no new money from audience.budget. "
                "If it is no leak, set its audience_allow_leak"
            )
        if self.qualified and settings.budget:
            return (
                "the other campaigns took all of audience.budget. "
                "A run of all campaigns gives it to those with the best expected return"
            )
        if self.qualified:
            return "all who could be listed are in a control group"
        if self.rule.eligible and settings.min_probability:
            return "nobody reaches audience.min_probability"
        if self.rule.eligible:
            return "the ad is expected to win nobody"
        counts = ", ".join(f"{count:,} {reason}" for reason, count in left_out.items() if count)
        if left_out["converted"] and not self.request.seeds.repeat:
            return (
                f"everyone who may be listed has converted already ({counts}). To keep earlier converters, set "
                "repeat = true, under [seeds] or in the campaign's row of campaigns"
            )
        return f"every user is left out ({counts})"

    def _write_uploads(
        self, folder: Folder, name: str, lists: dict[str, pd.DataFrame], identifiers: Identifiers
    ) -> dict[str, Any]:
        """Write the upload files of the members and the control group, and return their fields of `AudienceFacts`."""
        request = self.request
        published = [
            uploads.upload_files_of(audience, self.as_of)
            for audience in (request.last_week, request.previous, *request.published_since)
            if audience
        ]

        def write(group: str, is_barred: np.ndarray) -> tuple[dict[str, Upload], dict[str, int]]:
            target = UploadFiles(folder, name, group)
            earlier = [files[group] for files in published]
            user_ids = lists[GROUPS[group]]["user_id"]
            return uploads.write_uploads(target, request.settings, user_ids, identifiers, is_barred, earlier)

        # A member's contact must not reach someone else who holds it too, and whom the campaign has to leave alone.
        sharing_ids = identifiers.sharing["user_id"]
        has_refused = is_in(sharing_ids, self.refused_ids)
        is_held_out = self.sides.is_held_out(sharing_ids, request.settings.holdout_share)
        is_control = is_in(sharing_ids, self.user_ids[self.candidates["group"] == groups.CONTROL])
        has_converted = is_in(sharing_ids, self.eligibility.converter_ids)
        written, skipped = write("audience", has_refused | is_held_out | is_control | has_converted)
        exclusions = write("control", has_refused)[0] if CONTROL in lists else {}
        return {"uploads": written, "skipped": skipped, "exclusions": exclusions}

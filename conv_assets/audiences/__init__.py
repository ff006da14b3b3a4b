"""Turns each campaign's served model into a list of users, and that list into the files that are uploaded.

Start with `build`, which decides what to build. `selection` picks the users, `writing` stores them, and `uploads` has
the platforms' formats. `refusals` knows who must be left out, and `withdrawal` takes such users out of a finished list.
`incrementality` measures what the ads added, and `uplift` learns from that whom they persuade.
"""

from conv_assets.audiences.overrides import check_overrides
from conv_assets.audiences.scores import score_period, write_scores
from conv_assets.audiences.withdrawal import without_users

__all__ = [
    "check_overrides",
    "score_period",
    "without_users",
    "write_scores",
]

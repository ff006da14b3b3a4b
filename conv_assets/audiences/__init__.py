"""From each campaign's served model to the files that are uploaded."""

from conv_assets.audiences.overrides import check_overrides
from conv_assets.audiences.scores import score_period, write_scores
from conv_assets.audiences.withdrawal import without_users

__all__ = [
    "check_overrides",
    "score_period",
    "without_users",
    "write_scores",
]

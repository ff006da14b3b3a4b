"""From each campaign's served model to the files that are uploaded."""

from conv_assets.audiences.holdout import build_holdout
from conv_assets.audiences.overlap import build_overlap
from conv_assets.audiences.overrides import check_overrides
from conv_assets.audiences.refusals.stored import build_opt_outs
from conv_assets.audiences.scores import score_period, write_scores
from conv_assets.audiences.stage import build_audiences
from conv_assets.audiences.withdrawal import without_users

__all__ = [
    "build_audiences",
    "build_holdout",
    "build_opt_outs",
    "build_overlap",
    "check_overrides",
    "score_period",
    "without_users",
    "write_scores",
]

"""From each campaign's served model to the files that are uploaded."""

from conv_assets.audiences.overrides import check_overrides
from conv_assets.audiences.scores import write_scores
from conv_assets.audiences.stage import build_audiences
from conv_assets.audiences.withdrawal import without_users

__all__ = ["build_audiences", "check_overrides", "without_users", "write_scores"]

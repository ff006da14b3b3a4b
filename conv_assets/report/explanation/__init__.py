"""Explains in plain words why a campaign's served model prefers the users that it does."""

from conv_assets.report.explanation.explain import (
    CampaignExplanation,
    UserExplanation,
    explain_campaign,
    explain_user,
)
from conv_assets.report.explanation.parts import PARTS

__all__ = ["PARTS", "CampaignExplanation", "UserExplanation", "explain_campaign", "explain_user"]

"""Why a campaign's served model prefers the users it does, in plain words."""

from conv_assets.report.explanation.explain import (
    CampaignExplanation,
    UserExplanation,
    explain_campaign,
    explain_user,
)
from conv_assets.report.explanation.parts import PARTS

__all__ = ["PARTS", "CampaignExplanation", "UserExplanation", "explain_campaign", "explain_user"]

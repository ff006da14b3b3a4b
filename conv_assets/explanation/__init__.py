"""Why a campaign's served model prefers the users it does, in plain words."""

from conv_assets.explanation.explain import (
    CampaignExplanation,
    UserExplanation,
    explain_campaign,
    explain_user,
)
from conv_assets.explanation.parts import PARTS

__all__ = ["PARTS", "CampaignExplanation", "UserExplanation", "explain_campaign", "explain_user"]

"""Finds the mentions of other advertisers' campaigns, so that a printout for one advertiser can leave them out.

A feature's label can name a rival without naming its campaign, as in 'searched for "acme"' or "visited acme.example".
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from markupsafe import Markup, escape

from conv_assets.project.basics.keys import campaign_key
from conv_assets.report.results import CampaignResult
from conv_assets.report.traits import is_phrase
from conv_assets.roster import Campaign

_HISTORY = re.compile(r"(?:clicked|converted on) campaign (.*)", re.DOTALL)
_SUBJECT = re.compile(r'"(.*?)"|(?:visited|item|saw ad) (\S+)')
"""The part of a label that comes from the logs."""
_MASKED = Markup('<bdi class="other" data-of="{}">{}</bdi><span>{}</span>')


def _words(texts: Iterable[object]) -> set[str]:
    """Return each text as a whole, and those of its words that mean something alone, all in lower case."""
    wholes = {str(text).casefold().strip() for text in texts if text}
    return wholes | {word for text in wholes for word in re.findall(r"\w{3,}", text) if is_phrase(word)}


class Rivals:
    """Knows the names by which each advertiser and its campaigns can be recognised.

    Args:
        campaigns: All campaigns that may be mentioned, ended ones included.
        results: Their reasons add the landing pages' hosts and the creatives' ids.
    """

    def __init__(self, campaigns: Iterable[Campaign], results: Sequence[CampaignResult]) -> None:
        brands = {result.campaign.id: result.reasons.brands for result in results if result.reasons}
        self._by_name: dict[str, Campaign] = {}
        self._by_word: Mapping[str, list[Campaign]] = defaultdict(list)
        for campaign in campaigns:
            self._by_name[campaign.name] = campaign
            if advertiser := campaign.columns.get("advertiser_id"):
                goal_items = str(campaign.columns.get("goal_item", "")).split(";")
                names = [advertiser, campaign.id, campaign.name, *goal_items, *brands.get(campaign.id, ())]
                for word in _words(names):
                    self._by_word[word].append(campaign)

    def named_by(self, label: str, own: Campaign) -> str | None:
        """Return the id of another campaign that a feature's label gives away. Words of `own` do not count."""
        if history := _HISTORY.fullmatch(label):
            named = self._by_name.get(history[1])
            return named.id if named else None
        advertiser = own.columns.get("advertiser_id")
        for word in sorted(_words(text for match in _SUBJECT.findall(label) for text in match)):
            owners = self._by_word.get(word, [])
            if owners and all(owner.columns["advertiser_id"] != advertiser for owner in owners):
                return owners[0].id
        return None

    def mask(self, html: Markup, result: CampaignResult) -> Markup:
        """Mark the labels in a message that name a rival, so that plain words stand in once it is filtered out."""
        telling = result.evidence.telling
        labels = [feature.label for feature in (*telling.features, *telling.signals)] if telling else []
        masked = {
            str(escape(label)): _MASKED.format(
                campaign_key(rival), label, "something of another advertiser's"
            )
            for label in labels
            if (rival := self.named_by(label, result.campaign))
        }
        if not masked:
            return html
        longest_first = "|".join(map(re.escape, sorted(masked, key=len, reverse=True)))
        return Markup(re.sub(longest_first, lambda match: str(masked[match[0]]), str(html)))

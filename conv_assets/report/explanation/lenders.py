"""Finds the campaigns from whose conversions another one learns most."""

import numpy as np
import pandas as pd

from conv_assets.maths.family import INTERACTION, PARTS
from conv_assets.project import Scope
from conv_assets.project.basics.lazy import lazy
from conv_assets.report.explanation.parts import words_of
from conv_assets.roster import Campaign, read_roster
from conv_assets.training.evaluation_facts import EvaluationFacts
from conv_assets.training.pooled import Pooled
from conv_assets.training.registry import kind_of

_COMMON_WORDS = 5
_COLUMNS = {"campaign_id": "str", "name": "str", "converters": int, "similarity": float, "words": "str"}


def _selected(words: pd.DataFrame) -> list[str]:
    return words["word"].to_numpy()[words["selected"].to_numpy()].tolist()


class Lenders:
    """Ranks the campaigns that a pooled fit learned from by their cosine similarity to a given campaign.

    One campaign's conversions reach another's metadata part as far as their vectors point the same way.
    """

    def __init__(self, scope: Scope, pooled: Pooled) -> None:
        self.scope, self.pooled = scope, pooled

    @lazy
    def _taught(self) -> list[tuple[str, str, int]]:
        """The id, name and converters of each campaign that the fit learned from."""
        converters = dict(zip(self.pooled.facts.campaigns, self.pooled.facts.converters, strict=False))
        return [
            (campaign.id, campaign.name, converters[campaign.id])
            for campaign in read_roster(self.scope).campaigns.values()
            if campaign.id in converters and campaign.id in self.pooled.space.known.index
        ]

    @lazy
    def _vectors(self) -> np.ndarray:
        return self.pooled.space.known.loc[[campaign_id for campaign_id, *_ in self._taught]].to_numpy()

    def of(self, campaign: Campaign, most: int) -> pd.DataFrame:
        """Return up to `most` campaigns, the most similar first, or none if the served model borrows from none.

        The columns are `campaign_id, name, converters, similarity`, and some `words` that the two have in common.
        """
        space = self.pooled.space
        words = words_of(self.scope, self.pooled, campaign)
        served = EvaluationFacts.of(self.scope.store.get(f"evaluation/{campaign.key}")).served
        borrows = INTERACTION in PARTS.get(kind_of(served).builds_on or "", ())
        vector, others = space.metadata(words), self._vectors
        cosines = others @ vector / np.maximum(np.linalg.norm(others, axis=1) * np.linalg.norm(vector), 1e-12)
        rows = []
        for place in np.argsort(-cosines, kind="stable")[: most + 1]:
            other_id, name, converters = self._taught[place]
            if borrows and cosines[place] > 0 and other_id != campaign.id:
                other_words = set(_selected(space.words_of(other_id)))
                common = [word for word in _selected(words) if word in other_words][:_COMMON_WORDS]
                rows.append((other_id, name, converters, cosines[place], ", ".join(common)))
        return pd.DataFrame(rows[:most], columns=list(_COLUMNS)).astype(_COLUMNS)

"""The campaigns from whose conversions another one learns most."""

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
    """One campaign's conversions reach another's metadata part as far as their vectors point the same way."""

    def __init__(self, scope: Scope, pooled: Pooled) -> None:
        self.scope, self.pooled = scope, pooled

    @lazy
    def _taught(self) -> list[tuple[str, str, int]]:
        """The id, name and converters of each campaign that the fit learned from."""
        converters = dict(zip(self.pooled.facts.campaigns, self.pooled.facts.converters, strict=False))
        return [
            (each.id, each.name, converters[each.id])
            for each in read_roster(self.scope).campaigns.values()
            if each.id in converters and each.id in self.pooled.space.known.index
        ]

    @lazy
    def _vectors(self) -> np.ndarray:
        return self.pooled.space.known.loc[[id_ for id_, *_ in self._taught]].to_numpy()

    def of(self, campaign: Campaign, most: int) -> pd.DataFrame:
        """`campaign_id, name, converters, similarity` and the `words` in common, the most alike first."""
        space, words = self.pooled.space, words_of(self.scope, self.pooled, campaign)
        served = EvaluationFacts.of(self.scope.store.get(f"evaluation/{campaign.key}")).served
        own, theirs, mine, rows = space.metadata(words), self._vectors, _selected(words), list[tuple]()
        cosines = theirs @ own / np.maximum(np.linalg.norm(theirs, axis=1) * np.linalg.norm(own), 1e-12)
        borrows = INTERACTION in PARTS.get(kind_of(served).builds_on or "", ())
        for place in np.argsort(-cosines, kind="stable")[: most + 1]:
            if borrows and cosines[place] > 0 and (other := self._taught[place][0]) != campaign.id:
                shared = set(_selected(space.words_of(other)))
                common = [word for word in mine if word in shared][:_COMMON_WORDS]
                rows.append((*self._taught[place], cosines[place], ", ".join(common)))
        return pd.DataFrame(rows[:most], columns=list(_COLUMNS)).astype(_COLUMNS)

"""The users' signals: what a profile says of a user, as a few categories that the personal models can read.

Training and serving encode profiles by this one code. A signal's value is a code, its position in `levels`. Code 0
is blank, and an unknown user has it in every signal.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from conv_assets.features.profiles import Profiles
from conv_assets.features.snapshot import Snapshot
from conv_assets.features.sorted_files import user_hashes
from conv_assets.features.weighting import Weighting
from conv_assets.people import People
from conv_assets.project.settings.models import ModelSettings
from conv_assets.response.affinity import AFFINITY_FEATURES, ClickAffinity
from conv_assets.response.sample import KNOWN_USER

Array = np.ndarray
BATCH_USERS = 20_000
_DOUBLING = (1, 2, 4, 8, 16, 32, 64, 128)
_FEW = (1, 2, 3, 5, 9)
_DEVIATIONS = (-1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3)
_SUMMARIES = {
    "user active days": ("active_days_last_month", (*_FEW, 17)),
    "user events": ("events_last_month", _DOUBLING),
    "user days since active": ("days_since_active", (2, 4, 8, 15, 29)),
    "user spend": ("spend_last_quarter", (0.01, 10, 40, 160, 640, 2560, 10_240, 40_960)),
    "user ad views": ("ad_views", _DOUBLING),
    "user ad clicks": ("ad_clicks", _FEW),
    "user conversions": ("conversions", _FEW),
}
"""The signals that are a column of a profile's summary, each with the edges of its bands."""
_CLICK_RATE, _CLICK_PROPENSITY = "user click rate", "user click propensity"
_WORD_AFFINITY, _CLICK_AFFINITY = "user word affinity", "user click affinity"
_HISTORY = {"user clicks on campaign": "clicked", "user conversions on campaign": "converted"}
BY_CAMPAIGN = frozenset({_WORD_AFFINITY, _CLICK_AFFINITY, *_HISTORY})
"""The signals of which a user has one value for each campaign."""
_EDGES: dict[str, Sequence[float]] = {
    **{name: edges for name, (_, edges) in _SUMMARIES.items()},
    _CLICK_RATE: (0.0001, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32),
    _CLICK_PROPENSITY: _DEVIATIONS,
    _WORD_AFFINITY: (0.0001, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64),
    _CLICK_AFFINITY: _DEVIATIONS,
    **dict.fromkeys(_HISTORY, _FEW),
}
_UNCLICKED_VIEWS = 10
"""These are added to a user's views, so that one click on one view is no rate of 100%."""
_FIRST_LEVELS = ["", "none"]
_NONE = _FIRST_LEVELS.index("none")
_MOST_VALUES = 256 - len(_FIRST_LEVELS)
"""A demographic keeps this many of its commonest values, so that a code is one byte."""


def profile_ids(people: People, user_ids: pa.Array | pa.ChunkedArray, day: int) -> pa.ChunkedArray:
    """Return the id of the profile that each of these ids belonged to on this day, by the links known then."""
    memberships = people.memberships
    current = memberships.filter((pc.field("since") <= day) & (pc.field("until") > day))
    user_ids = pa.chunked_array([user_ids] if isinstance(user_ids, pa.Array) else user_ids).cast(pa.string())
    return pc.coalesce(current["profile_id"].take(pc.index_in(user_ids, current["user_id"])), user_ids)


def in_reading_order(user_ids: pa.ChunkedArray) -> pa.Array:
    """Return the distinct ids by their hash: a fixed random order, in which a batch touches few shards."""
    distinct = user_ids.drop_null().unique()
    return distinct.take(np.argsort(user_hashes(distinct), kind="stable"))


def _band_names(edges: Sequence[float]) -> list[str]:
    between = (f"{low:g} to under {high:g}" for low, high in pairwise(edges))
    return [f"under {edges[0]:g}", *between, f"{edges[-1]:g} or more"]


class SignalEncoder:
    """Knows which features of the profiles make up each signal.

    Attributes:
        levels: By signal, the text of each code. Models hash the text, so codes may differ between runs.
    """

    def __init__(self, profiles: Profiles, campaign_words: pd.DataFrame, campaign_ids: Sequence[str]) -> None:
        """`campaign_words` is the table of `campaign_vectors`. Signals by campaign follow `campaign_ids`."""
        self.profiles = profiles
        self.campaign_ids = campaign_ids
        features = profiles.features.assign(position=np.arange(len(profiles.features)))
        campaigns = pd.DataFrame({"campaign_id": campaign_ids, "campaign": range(len(campaign_ids))})
        self.weighting = Weighting.of(features, ModelSettings(weighting="frequency"))

        def by_campaign(cells: pd.DataFrame) -> sparse.csr_array:
            cells = cells.merge(campaigns, on="campaign_id")
            entries = cells["weight"].to_numpy(np.float32), (cells["position"], cells["campaign"])
            return sparse.csr_array(entries, shape=(len(features), len(campaign_ids)))

        words = campaign_words[campaign_words["selected"]]
        words = words.assign(weight=words["weight"] / words.groupby("campaign_id")["weight"].transform("max"))
        self.words = by_campaign(words.merge(features[["term", "position"]], left_on="word", right_on="term"))
        self.history = {
            name: by_campaign(features[features["feature"].str.startswith(f"{action}:")].assign(weight=1))
            for name, action in _HISTORY.items()
        }

        self.levels = {KNOWN_USER: ["", "yes"]}
        self.levels |= {name: [*_FIRST_LEVELS, *_band_names(edges)] for name, edges in _EDGES.items()}
        self.demographics: dict[str, list[int]] = {}
        demographic = features[features["source"] == "demographic"]
        for position, feature in zip(demographic["position"], demographic["feature"], strict=True):
            column, _, value = feature.removeprefix("demographic:").partition("=")
            # Whether an imputed column is filled tells who converts, and its imputed values are not the user's.
            if column not in profiles.facts.imputed_columns:
                positions = self.demographics.setdefault(f"user column {column}", [])
                if len(positions) < _MOST_VALUES:
                    positions.append(position)
                    self.levels.setdefault(f"user column {column}", [*_FIRST_LEVELS]).append(f"is {value}")

    def read(self, user_ids: pa.Array, day: int) -> "UserBatch":
        """Read these users' profiles from the events before this day."""
        return UserBatch(self, self.profiles.at(user_ids, day))


@dataclass(frozen=True)
class UserBatch:
    """Some users' profiles on one day, and their signals."""

    encoder: SignalEncoder
    snapshot: Snapshot

    @cached_property
    def _activity(self) -> sparse.csr_array:
        """What the users read, searched for and bought, (users, features). A row has unit length, or is zero."""
        weighting = self.encoder.weighting
        return weighting.with_zeros(self.snapshot, weighting.scale * weighting.activity)

    @cached_property
    def common_activity(self) -> sparse.csr_array:
        """The columns of the activity that `ClickAffinity` reads: the most widely held features."""
        return self._activity[:, :AFFINITY_FEATURES]

    @cached_property
    def _demographics(self) -> dict[str, Array]:
        demographics = self.encoder.demographics
        held = self.snapshot.counts[:, [column for columns in demographics.values() for column in columns]]
        codes, first = {}, 0
        for name, columns in demographics.items():
            users, values = held[:, first : first + len(columns)].nonzero()
            codes[name] = np.full(len(self.snapshot), _NONE, np.uint8)
            codes[name][users] = values + len(_FIRST_LEVELS)
            first += len(columns)
        return codes

    @cached_property
    def is_known(self) -> Array:
        """Whether each user has activity, ad events or demographics."""
        counts = ("days_known", "ad_views", "ad_clicks", "conversions")
        has_events = [self.snapshot.column(name) > 0 for name in counts]
        return np.any([*has_events, *(codes != _NONE for codes in self._demographics.values())], axis=0)

    def _measure(self, name: str, affinity: ClickAffinity) -> Array:
        """Return the numbers behind a signal that has bands. NaN stands for none."""
        if name in _SUMMARIES:
            return self.snapshot.column(_SUMMARIES[name][0])
        if name in _HISTORY:
            return (self.snapshot.counts @ self.encoder.history[name]).toarray()
        if name == _CLICK_RATE:
            return self.snapshot.column("ad_clicks") / (self.snapshot.column("ad_views") + _UNCLICKED_VIEWS)
        if name == _WORD_AFFINITY:  # the share of the activity that has the campaign's words
            activity = self._activity
            shares = sparse.csr_array((activity.data**2, activity.indices, activity.indptr), activity.shape)
            return (shares @ self.encoder.words).toarray()
        if name == _CLICK_AFFINITY:
            return affinity.by_campaign(self.common_activity, self.encoder.campaign_ids)
        return affinity.overall(self.common_activity)

    def codes(self, names: Collection[str], affinity: ClickAffinity) -> dict[str, Array]:
        """Return the codes of these signals, as bytes: (users, campaigns) if it is `BY_CAMPAIGN`, else (users,)."""
        signals = {}
        codes: Array
        for name in names:
            if name == KNOWN_USER:
                codes = np.ones(len(self.snapshot), np.uint8)
            elif name in _EDGES:
                values = self._measure(name, affinity)
                codes = np.full(values.shape, len(_FIRST_LEVELS), np.uint8)
                for edge in _EDGES[name]:
                    codes += values >= edge
                codes[np.isnan(values)] = _NONE
            else:
                codes = self._demographics[name].copy()
            codes[~self.is_known] = 0
            signals[name] = codes
        return signals

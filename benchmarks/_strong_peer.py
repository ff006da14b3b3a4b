"""The strong peer: one LightGBM model for all campaigns, trained on twelve weekly cut-off days.

It shares no code with conv-assets. For each user and campaign it reads:

- the user's recency, frequency, rhythm and spend, in all and for each kind of event;
- the user's position along the leading SVD directions of what users do;
- the user's history with the campaign's goal and with the goal's categories, for each kind of event;
- the user's clicks and conversions on the campaign, and the campaign's pace;
- co-occurrence, EASE and SVD scores of the goal's items, text likeness, and the price gap.

Days count back from the as-of day, which is 0. A pair of a user and a campaign is numbered `campaign * users + user`.
"""

from dataclasses import dataclass

import lightgbm
import numpy as np
import pandas as pd
from scipy import linalg, sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from benchmarks._cases import DAY, Case

_CUTOFFS = 12
_LABEL_DAYS = 7
_MOST_KINDS = 6
_HALF_LIVES = (7, 60)
_NO_HISTORY = np.array([0, 0, 9999, 0, 0, 0, 0], np.float32)
_HISTORY_DIRECTIONS = [1, 0, -1, 0, 0, 1, 1]
"""For each of `History.columns`, whether the score may only rise with it (1), only fall (-1), or do either (0)."""
_NEGATIVES, _NEGATIVES_PER_CONVERTER = 300, 5
"""Each campaign and cut-off day draws the first number of non-converters, and the second for each converter."""
_EASE_ITEMS, _EASE_PENALTY = 1500, 200
_SVD_RANK = 32
_ROUNDS = 200
_OPTIONS = {
    "objective": "binary",
    "learning_rate": 0.035,
    "num_leaves": 15,
    "min_data_in_leaf": 50,
    "feature_fraction": 0.5,
    "lambda_l2": 20,
    "max_bin": 63,
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
_FEW_CONVERTERS = 1000
_THIN_OPTIONS = {"num_leaves": 6, "feature_fraction": 0.25, "extra_trees": True}
"""The options for fewer than `_FEW_CONVERTERS` in all. Of ten sets that were tried on the GA4 store, these did best."""


class History:
    """The days on which something happened to each key, which is a user or a pair."""

    def __init__(self, keys: np.ndarray, days: np.ndarray) -> None:
        counts = pd.DataFrame({"key": keys, "day": days}).groupby(["key", "day"]).size()
        self.keys, self.days = (counts.index.get_level_values(name).to_numpy() for name in ("key", "day"))
        self.counts = counts.to_numpy()

    def columns(self, cutoff: int, wanted: np.ndarray) -> np.ndarray:
        """Return the history of the wanted keys before the cut-off day, with `_NO_HISTORY` for a key that has none.

        The columns are the active days, the days since the first and since the last of them, the usual gap between
        them, the days since the last in usual gaps, and the events counted with each of the `_HALF_LIVES`.
        """
        columns = np.tile(_NO_HISTORY, (len(wanted), 1))
        rows = (self.days < cutoff) & (self.keys >= wanted.min()) & (self.keys <= wanted.max())
        if not rows.any():
            return columns
        ages, counts = cutoff - self.days[rows], self.counts[rows]
        keys, starts, active_days = np.unique(self.keys[rows], return_index=True, return_counts=True)
        first, last = ages[starts], ages[starts + active_days - 1]
        gap = (first - last) / np.maximum(active_days - 1, 1)
        overdue = np.where(gap > 0, last / np.maximum(gap, 1), 0)
        decayed = [np.add.reduceat(counts * 0.5 ** (ages / half_life), starts) for half_life in _HALF_LIVES]
        places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        found = keys[places] == wanted
        columns[found] = np.column_stack([active_days, first, last, gap, overdue, *decayed])[places[found]]
        return columns


@dataclass(frozen=True)
class Columns:
    """All that is known on one cut-off day. The last column of `by_user` and of `by_campaign` is a log price."""

    cutoff: int
    by_user: np.ndarray
    by_campaign: np.ndarray
    by_pair: list[np.ndarray]
    """Each is (users, campaigns)."""
    histories: list[History]
    tastes: np.ndarray
    """Each user's position along the leading directions of what users do."""

    def of(self, pairs: np.ndarray) -> np.ndarray:
        """Return the model's columns for these pairs."""
        campaign, user = np.divmod(pairs, len(self.by_user))
        price_gap = self.by_user[user, -1] - self.by_campaign[campaign, -1]
        scores = [matrix[user, campaign] for matrix in self.by_pair]
        histories = [history.columns(self.cutoff, pairs) for history in self.histories]
        columns = [
            self.by_user[user],
            self.by_campaign[campaign],
            price_gap,
            *scores,
            *histories,
            self.tastes[user],
        ]
        return np.column_stack(columns).astype(np.float32, copy=False)

    def directions(self) -> list[int]:
        """Return LightGBM's monotone constraint for each column."""
        user_histories = self.by_user.shape[1] // len(_HISTORY_DIRECTIONS)
        spend_and_price, by_campaign_and_price_gap = [1, 0], [0] * (self.by_campaign.shape[1] + 1)
        return [
            *_HISTORY_DIRECTIONS * user_histories,
            *spend_and_price,
            *by_campaign_and_price_gap,
            *[1] * len(self.by_pair),
            *_HISTORY_DIRECTIONS * len(self.histories),
            *[0] * self.tastes.shape[1],
        ]


def _goal_rows(case: Case, activity: pd.DataFrame, conversions: pd.DataFrame) -> list[np.ndarray]:
    """Return, for each campaign, a mask of the activity of any kind on its goal's products.

    Without a stated goal, the product is an item that was logged at the very time of nearly all its conversions.
    """
    goals = pd.DataFrame(index=case.campaigns) if case.goals is None else case.goals.set_index("campaign_id")
    goals = goals.reindex(index=case.campaigns, columns=["goal_item", "goal_category"])
    if case.goals is None:
        logged = activity[["user_id", "timestamp", "item_id"]].dropna()
        together = conversions.merge(logged, on=["user_id", "timestamp"]).drop_duplicates()
        counts = together.groupby(["campaign_id", "item_id"]).size()
        shares = counts.div(conversions.groupby("campaign_id").size(), level="campaign_id")
        best = shares[shares >= 0.9].sort_values().reset_index().groupby("campaign_id")["item_id"].last()
        goals["goal_item"] = best.reindex(goals.index)
    masks = []
    for item, category in goals.to_numpy():
        if pd.notna(item):
            masks.append(activity["item_id"].isin(item.split(";")).to_numpy())
        elif pd.notna(category):
            masks.append(activity["category"].isin(category.split(";")).to_numpy())
        else:
            masks.append(np.zeros(len(activity), bool))
    return masks


def _descriptions(case: Case) -> list[str]:
    """Return each campaign's creatives and landing pages as one text."""
    texts: dict[str, list[str]] = {campaign: [] for campaign in case.campaigns}
    for creative in case.creatives.fillna("").to_dict("records"):
        texts[creative["campaign_id"]].append(creative["text"])
        if case.files and (page := case.files / creative.get("landing_url", "")).is_file():
            texts[creative["campaign_id"]].append(page.read_text())
    return [" ".join(parts) for parts in texts.values()]


def _ease_weights(held: sparse.csr_array, goals: np.ndarray) -> np.ndarray:
    """Return each item's EASE weight (Steck, 2019) for each campaign. Only common items and goals take part."""
    holders = held.sum(axis=0)
    priority = holders + holders.max() * (goals >= 0.1).any(axis=1)
    kept = np.argsort(-priority, kind="stable")[:_EASE_ITEMS]
    gram = (held[:, kept].T @ held[:, kept]).toarray()
    precision = linalg.inv(gram + _EASE_PENALTY * np.eye(len(kept), dtype=np.float32))
    weights = np.zeros_like(goals)
    weights[kept] = goals[kept] - precision @ (goals[kept] / np.diag(precision)[:, None])
    return weights


class StrongPeer:
    """Holds one case's logs as arrays, and makes the model's columns from them as of any day."""

    def __init__(self, case: Case) -> None:
        self.case = case
        activity, ad_events = case.known()
        activity = activity.reindex(
            columns=["user_id", "timestamp", "kind", "item_id", "category", "text", "value"]
        )
        self.users = pd.Index(activity["user_id"].unique()).sort_values()
        self.shape = len(case.campaigns), len(self.users)
        self.user, self.day = self.users.get_indexer(activity["user_id"]), self._days(activity)
        self.item, items = pd.factorize(activity["item_id"])
        self.value = activity["value"].fillna(0).to_numpy(float).clip(0)
        self._read_texts(activity)
        self.action = activity.groupby(["kind", "item_id", "text"], dropna=False).ngroup().to_numpy()
        self.action_rarity = (np.bincount(self.action) + 20).astype(np.float32) ** -0.25
        self.taste_directions = randomized_svd(self._tastes(0), _SVD_RANK, n_iter=3, random_state=0)[2].T

        ad_events = ad_events[
            ad_events["user_id"].isin(self.users) & ad_events["campaign_id"].isin(case.campaigns)
        ]
        campaign = pd.Index(case.campaigns).get_indexer(ad_events["campaign_id"])
        self.ad_pair = campaign * len(self.users) + self.users.get_indexer(ad_events["user_id"])
        self.ad_day = self._days(ad_events)
        self.converts = (ad_events["event"] == "conversion").to_numpy()
        conversions = ad_events.loc[self.converts, ["user_id", "timestamp", "campaign_id"]].drop_duplicates()
        self.goal_rows = [np.flatnonzero(mask) for mask in _goal_rows(case, activity, conversions)]
        self.item_count = len(items)

        kind = pd.Categorical(activity["kind"], activity["kind"].value_counts().index[:_MOST_KINDS]).codes
        kinds = [kind == code for code in np.unique(kind)]
        if len(kinds) > 1:
            kinds.append(np.ones(len(kind), bool))
        self.user_histories = [History(self.user[of_kind], self.day[of_kind]) for of_kind in kinds]
        self.user_histories.append(
            History(self.ad_pair[self.converts] % len(self.users), self.ad_day[self.converts])
        )
        category = pd.factorize(activity["category"])[0]
        category_rows = [
            np.flatnonzero(np.isin(category, category[rows]) & (category >= 0)) for rows in self.goal_rows
        ]
        clicks = (ad_events["event"] == "click").to_numpy()
        histories = [
            *(
                self._pair_history(rows, of_kind)
                for rows in (self.goal_rows, category_rows)
                for of_kind in kinds
            ),
            *(History(self.ad_pair[rows], self.ad_day[rows]) for rows in (self.converts, clicks)),
        ]
        self.pair_histories = [history for history in histories if len(history.keys)]

    def _days(self, rows: pd.DataFrame) -> np.ndarray:
        return ((rows["timestamp"] - self.case.as_of) // DAY).to_numpy()

    def _read_texts(self, activity: pd.DataFrame) -> None:
        """Number the events' texts, and measure each one's TF-IDF cosine with each campaign."""
        self.text, texts = pd.factorize(activity["text"].fillna("").astype(str))
        descriptions = _descriptions(self.case)
        self.text_likeness = np.zeros((len(texts), len(descriptions)), np.float32)
        if texts.str.contains(r"\w\w").any():
            words = TfidfVectorizer(sublinear_tf=True, dtype=np.float32)
            self.text_likeness = (words.fit_transform(texts) @ words.transform(descriptions).T).toarray()

    def _tastes(self, cutoff: int) -> sparse.csr_array:
        """Return (users, actions) in rows of unit length. An action is a kind of event with its item or text."""
        before = self.day < cutoff
        cells = np.ones(before.sum(), np.float32), (self.user[before], self.action[before])
        counts = sparse.csr_array(cells, (len(self.users), self.action.max() + 1))
        return normalize(counts.log1p() * self.action_rarity).tocsr()

    def _pair_history(self, rows_by_campaign: list[np.ndarray], of_kind: np.ndarray) -> History:
        chosen = [rows[of_kind[rows]] for rows in rows_by_campaign]
        pairs = [campaign * len(self.users) + self.user[rows] for campaign, rows in enumerate(chosen)]
        return History(np.concatenate(pairs), self.day[np.concatenate(chosen)])

    def _marked(self, first: float, end: int, converts: bool = True) -> np.ndarray:
        """Return (campaigns, users): who converted, or else was shown an ad, from the day `first` up to `end`."""
        marked = np.zeros(self.shape, bool)
        marked.flat[
            self.ad_pair[(self.converts == converts) & (self.ad_day >= first) & (self.ad_day < end)]
        ] = True
        return marked

    def _item_scores(self, cutoff: int) -> list[np.ndarray]:
        """Return the co-occurrence, EASE and SVD scores, each (users, campaigns).

        A campaign whose goal has no items is an item itself, which its converters hold.
        """
        named = (self.day < cutoff) & (self.item >= 0)
        goals = np.zeros((self.item_count, self.shape[0]), np.float32)
        for campaign, rows in enumerate(self.goal_rows):
            goals[:, campaign] = np.bincount(self.item[rows[named[rows]]], minlength=self.item_count)
        has_no_items = ~goals.any(axis=0)
        goals = np.vstack([goals / goals.sum(axis=0).clip(1), np.diag(has_no_items)])
        cells = np.ones(named.sum(), np.float32), (self.user[named], self.item[named])
        items = sparse.csr_array(cells, (len(self.users), self.item_count)) > 0
        converters = sparse.csr_array(self._marked(-np.inf, cutoff).T & has_no_items)
        held = sparse.hstack([items, converters], "csr", np.float32)

        rarity = 1 / np.sqrt(held.sum(axis=0).clip(1))[:, None]
        cosines = rarity * (held.T @ (held @ (rarity * goals))) - goals
        _, _, directions = randomized_svd(held * rarity.T**0.5, _SVD_RANK, n_iter=2, random_state=0)
        low_rank = rarity**0.5 * (directions.T @ (directions @ goals))
        co_occurrence = held @ cosines
        per_item = co_occurrence / held.sum(axis=1).clip(1)[:, None]
        return [co_occurrence, per_item, held @ _ease_weights(held, goals), held @ low_rank]

    def _text_scores(self, cutoff: int) -> list[np.ndarray]:
        """Return, as (users, campaigns), the summed and the mean likeness of a user's texts for each half-life."""
        before, scores = self.day < cutoff, []
        for half_life in _HALF_LIVES:
            weights = (0.5 ** ((cutoff - self.day[before]) / half_life)).astype(np.float32)
            cells = weights, (self.user[before], self.text[before])
            read = sparse.csr_array(cells, (len(self.users), len(self.text_likeness)))
            total = read @ self.text_likeness
            scores += total, total / read.sum(axis=1).clip(1e-9)[:, None]
        return scores

    def columns(self, cutoff: int) -> Columns:
        """Return what makes the model's columns from the events before the cut-off day."""
        everyone, paid = np.arange(len(self.users)), (self.day < cutoff) & (self.value > 0)
        spend, lines = (
            np.bincount(self.user[paid], weights, len(everyone)) for weights in (self.value[paid], None)
        )
        user_price = np.log1p(spend / lines.clip(1))
        goal_values = [self.value[rows[paid[rows]]] for rows in self.goal_rows]
        goal_price = np.log1p([values.sum() / max(len(values), 1) for values in goal_values])
        paces = [self._marked(cutoff - days, cutoff).sum(axis=1) for days in (7, 28, np.inf)]
        histories = [history.columns(cutoff, everyone) for history in self.user_histories]
        return Columns(
            cutoff,
            np.column_stack([*histories, spend, user_price]).astype(np.float32),
            np.column_stack([*paces, goal_price]).astype(np.float32),
            [*self._item_scores(cutoff), *self._text_scores(cutoff)],
            self.pair_histories,
            self._tastes(cutoff) @ self.taste_directions,
        )

    def _examples(self, cutoff: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the columns, labels and offsets of the period's converters and of a sample of the others.

        An offset is the log-odds of converting among the drawn users of the same campaign, period and exposure to ads.
        The trees therefore learn only to rank.
        """
        end = min(cutoff + _LABEL_DAYS, 0)
        converted = self._marked(cutoff, end)
        listed = np.bincount(self.user, self.day < cutoff, len(self.users)) > 0
        listed = listed & (~self._marked(-np.inf, cutoff) | self.case.repeat)
        reached = self._marked(cutoff - self.case.reach_days, end, converts=False)
        random, pairs, offsets = np.random.default_rng(-cutoff), [], []
        for campaign in range(self.shape[0]):
            for exposure in (reached[campaign], ~reached[campaign]):
                positives = np.flatnonzero(listed[campaign] & exposure & converted[campaign])
                others = np.flatnonzero(listed[campaign] & exposure & ~converted[campaign])
                if len(positives) and len(others):
                    size = min(_NEGATIVES + _NEGATIVES_PER_CONVERTER * len(positives), len(others))
                    drawn = np.concatenate([positives, random.choice(others, size, replace=False)])
                    pairs.append(campaign * len(self.users) + drawn)
                    offsets.append(np.full(len(drawn), np.log(len(positives) / size)))
        if not pairs:
            return np.zeros((0, 0)), np.zeros(0, bool), np.zeros(0)
        wanted = np.concatenate(pairs)
        return self.columns(cutoff).of(wanted), converted.flat[wanted], np.concatenate(offsets)

    def scores(self) -> np.ndarray:
        """Train the model, and return its scores on the as-of day, (users, campaigns)."""
        cutoffs = [day for day in range(-7, -7 * _CUTOFFS - 1, -7) if day > self.day.min()]
        periods = [examples for examples in map(self._examples, cutoffs) if len(examples[1])]
        columns, labels, offsets = map(np.concatenate, zip(*periods, strict=True))
        today = self.columns(0)
        options = _OPTIONS | {"monotone_constraints": today.directions()}
        if labels.sum() < _FEW_CONVERTERS:
            options |= _THIN_OPTIONS
        booster = lightgbm.train(options, lightgbm.Dataset(columns, labels, init_score=offsets), _ROUNDS)
        pairs_by_campaign = np.arange(np.prod(self.shape)).reshape(self.shape)
        return np.column_stack(
            [booster.predict(today.of(pairs), raw_score=True, num_threads=1) for pairs in pairs_by_campaign]
        )


def strong_peer_scores(case: Case) -> pd.DataFrame:
    """Return the strong peer's scores, with a row for each user and a column for each campaign. They only rank."""
    peer = StrongPeer(case)
    return pd.DataFrame(peer.scores(), peer.users, case.campaigns)

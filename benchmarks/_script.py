"""What a data scientist would write in our place: rules, and models trained on weekly cut-off days.

It shares no code with conv-assets. Each model's options are chosen by replaying the four weeks before the as-of day.
`python -m benchmarks._script DIR DAY` goes from files to audiences with fixed options.
"""

import os
import sys
from functools import cache
from itertools import product
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import rankdata
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler, normalize

from benchmarks._cases import DAY, Case

_CUTOFFS, _HORIZON, _NEGATIVES = 16, 28, 500
_ROUNDS = (50, 100, 200, 400)


class Script:
    """Days count back from the as-of day, which is 0. Scores are (users, campaigns)."""

    def __init__(self, case: Case, threads: int = 1, rounds: tuple[int, ...] = _ROUNDS) -> None:
        self.threads, self.rounds = threads, rounds
        activity, events = case.known()
        self.case, self.users = case, pd.Index(activity["user_id"].unique()).sort_values()
        self.user, self.day = self.users.get_indexer(activity["user_id"]), self._days(activity)
        self.item = pd.factorize(activity["item_id"])[0]
        self.value = activity["value"].fillna(0).to_numpy() if "value" in activity else np.ones(len(activity))
        self.text, texts = pd.factorize(
            activity["text"].fillna("") + " i_" + activity["item_id"].fillna("").str.replace("-", "_")
        )
        words = CountVectorizer(binary=True, dtype=np.float32).fit(texts)
        self.terms = sparse.csr_array(words.transform(texts))
        self.words = words.transform(self._descriptions())
        events = events[events["user_id"].isin(self.users) & events["campaign_id"].isin(case.campaigns)]
        self.ads = pd.DataFrame(
            {
                "user": self.users.get_indexer(events["user_id"]),
                "campaign": pd.Index(case.campaigns).get_indexer(events["campaign_id"]),
                "day": self._days(events),
                "converts": (events["event"] == "conversion").to_numpy(),
            }
        )
        self.active = pd.DataFrame({"user": self.user, "day": self.day}).drop_duplicates().to_numpy().T
        self.cutoffs = [day for day in range(-7, -7 * _CUTOFFS - 1, -7) if day > self.day.min()]
        self.at, self.sample = cache(self._columns), cache(self._sample)

    def _days(self, rows: pd.DataFrame) -> np.ndarray:
        return ((rows["timestamp"] - self.case.as_of) // DAY).to_numpy()

    def _descriptions(self) -> pd.Series:
        creatives = self.case.creatives
        texts = creatives["text"].fillna("")
        if "landing_url" in creatives:
            pages = [self.case.files / url for url in creatives["landing_url"]]
            texts += [" " + page.read_text() if page.exists() else "" for page in pages]
        return texts.groupby(creatives["campaign_id"]).agg(" ".join)[self.case.campaigns]

    def _count(self, first: int, end: int, converts: bool = True) -> np.ndarray:
        """(users, campaigns): conversions, or else exposures, from the day `first` up to `end`."""
        rows = self.ads[self.ads["day"].between(first, end - 1) & (self.ads["converts"] == converts)]
        counts = np.zeros((len(self.users), len(self.case.campaigns)), np.float32)
        np.add.at(counts, (rows["user"], rows["campaign"]), 1)
        return counts

    def _columns(self, cutoff: int) -> tuple[dict[str, np.ndarray], sparse.csr_array]:
        """Named columns that broadcast to (users, campaigns), and the long TF-IDF profile."""
        before, count = self.day < cutoff, len(self.users)
        user, age = self.user[before], cutoff - self.day[before]
        on, since = self.active[0], cutoff - self.active[1]
        ages = pd.Series(since[since > 0]).groupby(on[since > 0])
        own = {"last_seen": ages.min(), "first_seen": ages.max()}
        own = {name: each.reindex(range(count), fill_value=0).to_numpy() for name, each in own.items()}
        own |= {f"days_{n}": np.bincount(on, (since > 0) & (since <= n), count) for n in (7, 28, 91, 9999)}
        own |= {f"events_{n}": np.bincount(user, age <= n, count) for n in (28, 9999)}
        own["spend"] = np.bincount(user, self.value[before], count).clip(0)
        ever, lately = self._count(-9999, cutoff), self._count(cutoff - 28, cutoff)
        own |= {"conversions": ever.sum(axis=1), "conversions_28": lately.sum(axis=1)}
        columns = {name: each[:, None] for name, each in own.items()} | {"past_orders": ever}
        for half_life in (5, 90):
            cells = (0.5 ** (age / half_life)).astype(np.float32), (user, self.text[before])
            profile = sparse.csr_array(cells, (count, self.terms.shape[0])) @ self.terms
            rarity = sparse.diags_array(
                np.log(count / (1 + np.bincount(profile.indices, minlength=profile.shape[1]))).clip(0)
            )
            profile = normalize(profile.log1p() @ rarity).astype(np.float32)
            columns[f"words_{half_life}"] = (profile @ normalize(self.words @ rarity).T).toarray()
            for name, converters in (("centre", ever), ("recent_centre", lately)):
                columns[f"{name}_{half_life}"] = profile @ normalize((profile.T @ (converters > 0)).T).T
        named = before & (self.item >= 0)
        cells = np.ones(named.sum(), np.float32), (self.user[named], self.item[named])
        bought = (sparse.csr_array(cells, (count, self.item.max() + 1)) > 0).astype(np.float32)
        together = (
            bought.T @ (ever > 0) / np.sqrt(np.outer(bought.sum(axis=0), (ever > 0).sum(axis=0)).clip(1))
        )
        columns["co_purchase"] = bought @ together
        columns |= {f"pace_{n}": (self._count(cutoff - n, cutoff) > 0).sum(axis=0)[None] for n in (7, 28)}
        return {name: each.astype(np.float32) for name, each in columns.items()}, sparse.csr_array(profile)

    def _table(self, cutoff: int, user: np.ndarray, campaign: np.ndarray, reached: np.ndarray) -> np.ndarray:
        shape = len(self.users), len(self.case.campaigns)
        columns = [np.broadcast_to(each, shape)[user, campaign] for each in self.at(cutoff)[0].values()]
        return np.column_stack([*columns, reached]).astype(np.float32)

    def _sample(self, cutoff: int, days: int) -> pd.DataFrame:
        """Every converter of the `days` after the cut-off, and some others, with the `weight` that they stand for."""
        columns, converted = self.at(cutoff)[0], self._count(cutoff, cutoff + days) > 0
        listed = (columns["first_seen"] > 0) & ((columns["past_orders"] == 0) | self.case.repeat)
        listed &= self._count(-9999, cutoff + days).any(axis=0)  # the campaign has begun
        reached = self._count(cutoff - self.case.reach_days, cutoff + days, converts=False) > 0
        sizes = np.where(reached, (listed & reached).sum(axis=0), (listed & ~reached).sum(axis=0))
        rate = np.where(converted, 1, np.minimum(_NEGATIVES / sizes.clip(1), 1))
        user, campaign = np.nonzero(listed & (np.random.default_rng(-cutoff).random(rate.shape) < rate))
        cells = {"label": converted, "reached": reached, "weight": 1 / rate}
        return pd.DataFrame(
            {"user": user, "campaign": campaign} | {n: each[user, campaign] for n, each in cells.items()}
        )

    def _fit(self, model: str, end: int, days: int, option: float, wanted: pd.DataFrame) -> list[np.ndarray]:
        """Learns from labels that were complete by the day `end`, and scores the wanted pairs on that day.

        Whether the ads reached a user is a column in training, and is set to yes in scoring.
        """
        samples = {day: self.sample(day, days) for day in self.cutoffs if day + days <= end}
        rows = pd.concat(samples.values()) if samples else wanted[:0].assign(label=False)
        if not rows["label"].any():
            return [np.zeros(len(wanted))]
        if model == "local_logistic":
            profiles = sparse.vstack(
                [self._profile(day)[each["user"]] for day, each in samples.items()], "csr"
            )
            scores, now = np.zeros(len(wanted)), self._profile(end)
            for campaign in rows.loc[rows["label"], "campaign"].unique():
                own, asked = ((each["campaign"] == campaign).to_numpy() for each in (rows, wanted))
                x = sparse.csr_matrix(
                    sparse.hstack([profiles[own], rows.loc[own, ["reached"]].astype(float)])
                )
                x.indices, x.indptr = x.indices.astype(np.int32), x.indptr.astype(np.int32)
                fit = LogisticRegression(C=option, solver="liblinear", intercept_scaling=10, tol=1e-2)
                scores[asked] = (now @ fit.fit(x, rows["label"][own]).coef_[0, :-1])[wanted["user"][asked]]
            return [scores]
        x = np.vstack(
            [
                self._table(day, *(each[n].to_numpy() for n in ("user", "campaign", "reached")))
                for day, each in samples.items()
            ]
        )
        asked = self._table(
            end,
            wanted["user"].to_numpy(),
            wanted["campaign"].to_numpy(),
            np.full(len(wanted), rows["reached"].any()),
        )
        if model == "logistic":
            scaler = StandardScaler().fit(np.log1p(x))
            fit = LogisticRegression(C=option, solver="newton-cholesky").fit(
                scaler.transform(np.log1p(x)), rows["label"]
            )
            return [fit.decision_function(scaler.transform(np.log1p(asked)))]
        options = {
            "objective": "binary",
            "learning_rate": 0.04,
            "num_leaves": int(option),
            "min_data_in_leaf": 100,
        }
        options |= {
            "feature_fraction": 0.6,
            "lambda_l2": 20,
            "max_bin": 63,
            "num_threads": self.threads,
            "verbose": -1,
        }
        booster = lightgbm.train(options, lightgbm.Dataset(x, rows["label"]), self.rounds[-1])
        steps = zip((0, *self.rounds), np.diff([0, *self.rounds]), strict=False)
        return list(
            np.cumsum(
                [booster.predict(asked, first, int(more), raw_score=True) for first, more in steps], axis=0
            )
        )

    def _profile(self, cutoff: int) -> sparse.csr_array:
        columns, profile = self.at(cutoff)
        level = np.log1p(np.hstack([columns[name] for name in ("events_9999", "days_28", "last_seen")]))
        return sparse.hstack([profile, level / 2], "csr")

    def _tuned(self, model: str, lengths: tuple[int, ...], options: tuple[float, ...]) -> np.ndarray:
        back = min(_HORIZON, 7 * (len(self.cutoffs) // 2))
        replay, tried = self.sample(-back, back), {}
        groups = [each for _, each in replay.groupby(["campaign", "reached"]) if each["label"].nunique() == 2]
        for days, option in product(lengths, options):
            for stage, scores in enumerate(self._fit(model, -back, days, option, replay)):
                aucs = [roc_auc_score(each["label"], scores[each.index]) for each in groups]
                tried[days, option, stage] = np.dot(aucs, [min(each["label"].sum(), 20) for each in groups])
        days, option, stage = max(tried, key=tried.__getitem__)
        return self.today(model, days, option, stage)

    def today(self, model: str, days: int, option: float, stage: int = 0) -> np.ndarray:
        """Every user's scores, from labels of so many `days`."""
        shape = len(self.users), len(self.case.campaigns)
        everyone = pd.DataFrame(
            dict(zip(("user", "campaign"), np.indices(shape).reshape(2, -1), strict=True))
        )
        return self._fit(model, 0, days, option, everyone)[stage].reshape(shape)

    def scores(self, models: bool = True) -> dict[str, pd.DataFrame]:
        now = self.at(0)[0]
        rfm = sum(rankdata(each, axis=0) for each in (-now["last_seen"], now["days_9999"], now["spend"]))
        found = {"most_recent": -now["last_seen"], "most_events": now["events_9999"], "rfm": rfm}
        found["co_purchase"] = now["co_purchase"]
        if self.case.repeat:  # those who never ordered the product rank by all their orders
            found["past_orders"] = now["past_orders"].astype(float) + now["days_9999"] / 1e4
        if models:
            found["local_logistic"] = self._tuned("local_logistic", (7,), (0.1, 1))
            found["logistic"] = self._tuned("logistic", (7, _HORIZON), (0.003, 1))
            found["lightgbm"] = self._tuned("lightgbm", (7, _HORIZON), (6, 24))
        shape = len(self.users), len(self.case.campaigns)
        return {
            n: pd.DataFrame(np.broadcast_to(each, shape), self.users, self.case.campaigns)
            for n, each in found.items()
        }


def _deliver(data: Path, as_of: pd.Timestamp) -> None:
    """Writes `scores.parquet`, and for each campaign the best 5% of those who have not converted."""
    case = Case(
        as_of,
        *(pd.read_parquet(data / f"input/{name}.parquet") for name in ("activity", "ad_events", "creatives")),
    )
    script = Script(case, threads=os.cpu_count() or 1, rounds=(200,))
    logits = script.today("lightgbm", 7, 6) + script.today("local_logistic", 7, 1)
    scores = pd.DataFrame(
        logits / 2, script.users.rename("user_id"), pd.Index(case.campaigns, name="campaign_id")
    )
    scores.stack().rename("score").reset_index().to_parquet(data / "scores.parquet")
    for number, (_, own) in enumerate(scores.mask(script.at(0)[0]["past_orders"] > 0).items()):
        own.nlargest(len(own) // 20).to_csv(data / f"audience-{number}.csv")


if __name__ == "__main__":
    _deliver(Path(sys.argv[1]), pd.Timestamp(sys.argv[2]))

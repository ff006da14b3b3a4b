"""Telling a leak from a strong signal, among the features that set a campaign's converters far apart.

A signal, such as an earlier order or a filled cart, leaves the conversion open. A leak is a trace of a conversion
that has been decided already: nearly everyone who has it converts, or nearly every converter passes through it.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from conv_assets.evaluation.leak_kinds import FeatureCatalogue, FeatureKind
from conv_assets.evaluation.leak_timing import NEVER, Conversions, Timing, measure_timing
from conv_assets.evaluation.leaks import LEAST_ODDS_RATIO, telling_features
from conv_assets.evaluation.lift import matched_shares, wilson
from conv_assets.evaluation.measured import Telling, TellingFeature
from conv_assets.features.profiles import Profiles
from conv_assets.features.snapshot import Snapshot
from conv_assets.maths.bayes import presence
from conv_assets.seeds.seed_set import SeedSet

LEAST_FOLLOW_THROUGH = {
    FeatureKind.OTHER: 0.5,
    FeatureKind.TRAIT: 0.5,
    FeatureKind.COLUMN: 0.5,
    FeatureKind.ANY_ORDER: 0.75,
    FeatureKind.PRODUCT: 0.75,
}
"""A feature is a leak if this share of its holders go on to convert."""
LEAST_PRECEDED = 0.7
MOST_OTHERS = 0.2
"""A feature may be a step of converting if it surely precedes this share of conversions, and few others hold it."""
LEAST_STEP_FOLLOW_THROUGH = 0.1
"""Such a step may serve other products too. If even fewer of its holders convert, only a fixed lead gives it away."""
_LEAST_MATCHED_RATIO = 3
"""How many times as often converters must hold a feature as others who are alike in having converted before."""
_FEATURES_NAMED = 5
_MOST_EXAMINED = 200


def _since_last_conversion(
    snapshot: Snapshot, days_since: np.ndarray, is_event: np.ndarray
) -> sparse.csr_array:
    """Return the counts without the features that were last seen on or before the user's latest conversion."""
    counts = snapshot.counts.copy()
    is_older = snapshot.ages >= np.repeat(days_since, np.diff(counts.indptr))
    counts.data[is_older & is_event[counts.indices]] = 0
    counts.eliminate_zeros()
    return counts


def _leak_reason(timing: Timing, feature: int, kind: FeatureKind, share_of_others: float) -> str | None:
    """Say what makes the feature a leak, or return None if it is a signal."""
    if kind == FeatureKind.CART:
        return None
    follow_through, precedes = timing.follow_through[feature], timing.precedes[feature]
    if follow_through >= LEAST_FOLLOW_THROUGH[kind]:
        return f"{follow_through:.0%} of those with it went on to convert"
    if kind in (FeatureKind.PRODUCT, FeatureKind.TRAIT):
        return None
    surely_precedes = wilson(precedes, max(len(timing.lead_days), 1))[0]
    is_common_step = surely_precedes >= LEAST_PRECEDED and share_of_others <= MOST_OTHERS
    if kind == FeatureKind.COLUMN:
        return f"{precedes:.0%} of converters had it beforehand" if is_common_step else None
    often_converts = kind == FeatureKind.OTHER and follow_through >= LEAST_STEP_FOLLOW_THROUGH
    if is_common_step and (often_converts or timing.has_fixed_lead(feature)):
        return f"it came before {precedes:.0%} of conversions"
    if kind == FeatureKind.OTHER and np.isnan(follow_through):
        return "hardly anyone has had it lately without converting"
    return None


def _leak_reasons(strong: pd.DataFrame, timing: Timing, catalogue: FeatureCatalogue) -> list[str | None]:
    """Return `_leak_reason` for each of the strong features.

    A URL or a category does not say which event it came from. So a feature takes the kind of a less suspect one that
    stands for the same events.
    """
    kinds = [catalogue.kind_of(column) for column in strong["column"]]
    reasons = []
    for feature, share_of_others in enumerate(strong["others"]):
        milder = [other for other, kind in enumerate(kinds) if kind.is_event and kind > kinds[feature]]
        same = [kinds[other] for other in milder if timing.is_same_event(feature, other)]
        reasons.append(_leak_reason(timing, feature, max(same, default=kinds[feature]), share_of_others))
    return reasons


def _named(features: pd.DataFrame, min_users: int) -> list[TellingFeature]:
    """Return a few features to name, taking sources in turn: one page gives many words, and its address says more."""
    features = features[features["users"] >= min_users]
    turns = features.groupby("source").cumcount().to_numpy()
    chosen = features.iloc[np.argsort(turns, kind="stable")[:_FEATURES_NAMED]]
    return [TellingFeature.model_validate(row) for row in chosen.to_dict("records")]


def review_features(
    profiles: Profiles,
    seed_set: SeedSet,
    conversions: Conversions,
    catalogue: FeatureCatalogue,
    min_users: int,
) -> Telling:
    """Find the features that set the campaign's converters apart, and decide which of them are leaks.

    With `repeat`, only what a user has done since their latest conversion counts, and a feature must also tell
    earlier converters from one another. An earlier order and the pages that follow it are thus never examined.

    Args:
        profiles: The profiles that the seed set was drawn from.
        seed_set: The campaign's training examples.
        conversions: The campaign's conversions.
        catalogue: Says what kind of activity each feature is.
        min_users: A feature that fewer users hold is counted, but not named.
    """
    split, features = seed_set.split, profiles.features
    days_since = conversions.days_since(seed_set.examples()["user_id"], split.days)
    has_converted, snapshot = days_since < NEVER, seed_set.snapshot()
    counts = snapshot.counts
    if has_converted.any():
        counts = _since_last_conversion(snapshot, days_since, features["source"].to_numpy() != "demographic")
    telling = telling_features(counts, split.labels, split.periods)
    telling = telling.join(features[["label", "source", "users"]], on="column")
    strong = telling[telling["odds_ratio"] >= LEAST_ODDS_RATIO]
    if has_converted.any():
        held = presence(counts[:, strong["column"].to_numpy()])
        converters, others = matched_shares(split.labels, 2 * split.periods + has_converted)
        strong = strong[converters @ held > _LEAST_MATCHED_RATIO * (others @ held)]
    strong = strong[:_MOST_EXAMINED]
    reasons: list[str | None] = []
    if len(strong):
        columns = strong["column"].to_numpy()
        first_day = int(split.days.min())
        timing = measure_timing(profiles, columns, conversions, first_day, bool(has_converted.any()))
        reasons = _leak_reasons(strong, timing, catalogue)
    is_leak = np.array([reason is not None for reason in reasons], bool)
    leaks = strong[is_leak].assign(reason=[reason for reason in reasons if reason is not None])
    signals = strong[~is_leak]
    weak = telling[telling["odds_ratio"] < LEAST_ODDS_RATIO]
    is_explained = has_converted | (counts[:, signals["column"].to_numpy()].sum(axis=1) > 0)
    return Telling(
        suspects=len(leaks),
        features=_named(leaks if len(leaks) else weak, min_users),
        signals=_named(signals, min_users),
        explained=is_explained[split.labels].sum() / max(split.labels.sum(), 1),
    )

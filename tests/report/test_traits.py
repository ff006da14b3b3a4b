import numpy as np
import pandas as pd
from scipy import sparse

from conv_assets.features.snapshot import SUMMARY, Snapshot
from conv_assets.report.traits import Traits, compare_habits


def profiles(held, days_since_active=0):
    counts, summary = (
        sparse.csr_array(held.astype(np.float32)),
        np.zeros((len(held), len(SUMMARY)), np.float32),
    )
    summary[:, SUMMARY.index("days_since_active")] = days_since_active
    return Snapshot(counts, np.ones(counts.nnz, np.float32), summary)


def test_members_are_described_by_what_truly_sets_them_apart_and_each_word_once():
    names = ["searched tent", "url tent", "noise", "rare", "avoided", "item", "the item's only word"]
    features = pd.DataFrame({"feature": names, "label": names, "campaign_id": None})
    traits = Traits(features.assign(term=["tent", "tent", "", "", "", "", "stove"]))
    random = np.random.default_rng(0)
    members = random.random((200, 7)) < [0.5, 0.5, 0.3, 0.07, 0.01, 0.3, 0]
    others = random.random((4000, 7)) < [0.05, 0.3, 0.3, 0, 0.5, 0.05, 0]
    members[:, 6], others[:, 6] = members[:, 5], others[:, 5]
    found = traits.compare(
        traits.held(profiles(np.vstack([members, others]))), np.r_[:200], np.r_[200:4200], 20
    )
    assert {each.label: (each.members, each.others) for each in found} == {
        'had "tent" in their activity': (members[:, :2].any(axis=1).mean(), others[:, :2].any(axis=1).mean()),
        "item": (members[:, 5].mean(), others[:, 5].mean()),
    }


def test_a_more_recent_audience_is_said_to_be_so_in_days():
    (habit,) = compare_habits(profiles(np.zeros((6, 1)), [1, 2, 90, 9, 12, 30]), np.r_[:3], np.r_[3:6], 28)
    assert dict(habit) == {"label": "Days since last active", "members": 2, "others": 12}


def test_a_fragment_of_text_is_no_reason_and_no_word_is_named_twice():
    terms = ["the", "of 72", "set of", "72", "cake cases", "cases"]
    traits = Traits(pd.DataFrame({"feature": terms, "label": terms, "term": terms, "campaign_id": None}))
    held = np.random.default_rng(0).random((1000, 6)) < np.repeat([[0.6], [0.05]], [200, 800], axis=0)
    held[:60, 5] = False
    found = traits.compare(traits.held(profiles(held)), np.r_[:200], np.r_[200:1000], 20)
    assert [trait.label for trait in found] == ["cake cases"]

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from conv_assets.audiences import write_scores
from conv_assets.features.profiles import Profiles
from conv_assets.project.basics.errors import InputError
from conv_assets.report.explanation import PARTS, explain_campaign, explain_user
from conv_assets.report.explanation.explain import RARE
from conv_assets.roster import read_roster
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.stages import graph
from conv_assets.training.columns import SUMMARY_NAMES
from conv_assets.training.pooled import Pooled
from conv_assets.training.scoring import Model


def configured(project, section, **values):
    changed = getattr(project.settings, section).model_copy(update=values)
    return replace(project, settings=project.settings.model_copy(update={section: changed}))


def serving(project, model):
    project = configured(project, "models", serve=model)
    graph.evaluation(project, read_roster(project).active)
    return project


def explained(project, **options):
    pooled = Pooled.open(project)
    return {c.id: explain_campaign(project, pooled, c, **options) for c in read_roster(project).active}


@pytest.mark.parametrize(
    ("model", "missing"),
    [("global_local", []), ("interaction", ["own"]), ("merge", ["own"]), ("local", ["shared", "metadata"])],
)
def test_a_users_parts_add_up_to_the_score(trained, model, missing):
    project = serving(trained, model)
    write_scores(project, project.data / "scores.parquet")
    scores = pd.read_parquet(project.data / "scores.parquet").set_index(["user_id", "campaign_id"])["score"]
    users = Profiles.open(project).users(0).sort_values("events")["user_id"]
    for user in users.iloc[[0, 1000, -1]]:  # the first has no activity
        found = explain_user(project, user, campaigns=9)
        assert [each.score for each in found] == pytest.approx(sorted(scores[user], reverse=True))
        for each in found:
            rows = each.features
            assert rows["total"].sum() == pytest.approx(logit(scores[user, each.campaign_id]), abs=1e-3)
            assert np.allclose(rows[list(PARTS)].sum(axis=1)[:-1], rows["total"][:-1])
    campaign = explained(project)["camping-01"]
    assert list(campaign.missing) == missing
    assert set(campaign.parts) == set(PARTS) - set(missing)
    assert not campaign.features[missing].to_numpy().any()
    assert np.allclose(campaign.features[list(PARTS)].sum(axis=1), campaign.features["weight"])
    assert campaign.borrowed.empty == (model in ("merge", "local"))


def test_a_campaign_borrows_from_its_like(trained):
    first = explained(trained)["camping-01"].borrowed.iloc[0]
    assert (first["campaign_id"], first["name"]) == ("camping-03", "Namutel camping")
    assert first["converters"] == SeedSet.open(trained, "camping-03").facts.positives
    assert "camping" in first["words"]


def test_a_new_campaign_is_explained_by_its_words(trained):
    new = explained(trained)["flights-05"]
    assert list(new.missing) == ["own"]
    words = Pooled.open(trained).space.words_of(new.campaign_id)["word"]
    raising = new.parts["metadata"].query("effect > 0")["label"][:5]
    assert raising.str.extract('"(.*?)"')[0].isin(words).sum() >= 3


def test_effects_are_what_the_features_do_to_real_users_scores(trained):
    pooled, campaign = Pooled.open(trained), read_roster(trained).active[0]
    rows = explain_campaign(trained, pooled, campaign, top=10**6).features.set_index("label")
    model, users = Model.calibrated(trained, pooled, campaign.key), pooled.space.reference
    assert rows["effect"].abs().is_monotonic_decreasing
    assert not rows["weight"].abs().is_monotonic_decreasing
    assert pooled.space.encoder.latent.start - len(SUMMARY_NAMES) == np.argmax(users.dense.any(axis=0))
    for column, feature in pooled.space.features.query("source == 'demographic'").iterrows():
        without = users.sparse.copy()
        without.data[without.indices == column] = 0
        change = model.logits(users) - model.logits(replace(users, sparse=without))
        assert abs(rows.loc[feature["label"], "effect"]) == pytest.approx(change.std(), abs=1e-5)


def test_rare_features_are_never_named(trained):
    project, features = configured(trained, "audience", explain_min_users=60), Profiles.open(trained).features
    hidden = set(features["label"]) - set(features.loc[features["users"] >= 60, "label"])
    rare_words = set(features["term"]) - set(features.loc[features["users"] >= 60, "term"])
    hidden |= {f'had "{word}" in their activity' for word in rare_words}
    for each in explained(project, top=10**6).values():
        assert each.rare_effect > 0
        assert not hidden & set(pd.concat([each.features, *each.parts.values()])["label"])
    user = Profiles.open(project).users(0).nlargest(1, "events")["user_id"].item()
    rows = explain_user(project, user, "camping-01", top=10**6)[0].features.set_index("label")
    assert not hidden & set(rows.index)
    assert rows.loc[RARE, "total"] != 0
    assert hidden & set(explain_user(trained, user, "camping-01", top=10**6)[0].features["label"])


def test_unknown_ids(trained):
    with pytest.raises(InputError, match="'nobody' has no profile"):
        explain_user(trained, "nobody")
    with pytest.raises(InputError, match="No active campaign has the id 'gone'"):
        explain_user(trained, "u0000001", "gone")

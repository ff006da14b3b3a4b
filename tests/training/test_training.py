from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

from conv_assets.examples import SIZES, Simulation
from conv_assets.features.profiles import Profiles
from conv_assets.maths.folds import EARLY, FINAL, FITS
from conv_assets.project import Project, tables
from conv_assets.project.basics.errors import InputError
from conv_assets.roster import read_roster
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.stages import graph, train
from conv_assets.stages.graph import STAGES
from conv_assets.stages.options import RunOptions
from conv_assets.stages.runner import Runner
from conv_assets.training.campaign_models import MODEL_ASSETS
from conv_assets.training.corpus import Corpus
from conv_assets.training.evaluation_facts import EvaluationFacts
from conv_assets.training.pooled import Pooled
from conv_assets.training.pooled_models import PooledModelFacts
from conv_assets.training.registry import MODELS
from conv_assets.training.scoring import Model, logits_of
from tests.logs import write_logs


def probabilities(project):
    pooled, profiles, roster = Pooled.open(project), Profiles.open(project), read_roster(project)
    ids = pd.concat(profiles.users(shard) for shard in range(profiles.shards))["user_id"].to_numpy()
    users = pooled.space.encoder.encode(profiles.at(ids, roster.as_of))
    models = {c.id: Model.calibrated(project, pooled, c.key) for c in roster.active}
    return pd.DataFrame({campaign: model.probabilities(users) for campaign, model in models.items()}, ids)


def with_settings(project, text):
    (project.data / "settings.toml").write_text(text)
    return Project.open(project.data)


def test_served_scores_follow_the_truth_also_for_a_new_campaign_and_add_up_to_what_came_next(
    trained, tmp_path
):
    ours = probabilities(trained)
    truth = Simulation(SIZES["tiny"]).conversion_probabilities().loc[ours.index]
    assert 0 in [SeedSet.open(trained, campaign).facts.positives for campaign in ours]
    assert all(spearmanr(ours[campaign], truth[campaign]).statistic > 0.2 for campaign in ours)
    Simulation(replace(SIZES["tiny"], weeks=12)).write(tmp_path / "whole")
    events = pd.read_parquet(tmp_path / "whole/ad_events").query("event == 'conversion'")
    first = events.groupby(["campaign_id", "user_id"])["timestamp"].min()
    later = first.drop("flights-05") >= "2025-03-03"
    listed = ours.drop(columns="flights-05").T.stack().drop(later.index[~later])
    assert listed.sum() == pytest.approx(later.sum(), rel=0.4)


@pytest.mark.parametrize(
    "models",
    [
        'preset = "paper"',
        'preset = "paper"\nloss = "logistic"\npenalty = "l1"',
        'fit = "offset"\nweighting = "intensity"\nloss = "hinge"',
    ],
)
def test_other_set_ups_learn_too(trained, models):
    project = with_settings(
        trained,
        f"[models]\n{models}\n"
        + 'local_algorithms = ["logistic"]\nfilter_features = 200\n[features]\nmax_features = 1500',
    )
    train(project)
    ours = probabilities(project)
    truth = Simulation(SIZES["tiny"]).conversion_probabilities().loc[ours.index]
    assert ours.corrwith(truth, method="spearman").mean() > 0.08


def test_models_that_share_their_passes_score_exactly_as_they_do_alone(trained_folder):
    project = Project.open(trained_folder)
    pooled = Pooled.open(project)
    models = [
        Model.calibrated(project, pooled, c.key, name) for c in read_roster(project).active for name in MODELS
    ]
    users = pooled.space.reference
    assert np.array_equal(list(logits_of(models, users)), [model.logits(users) for model in models])
    local = models[0]
    assert local.logits(users) == pytest.approx(users.sparse @ local.weights + local.intercept, abs=1e-5)


def test_a_fit_owes_nothing_to_the_stored_one(trained):
    fresh = probabilities(trained)
    project = with_settings(trained, "[seeds]\nmax_negatives = 29999")  # rebuilds everything, changes no row
    before = Pooled.open(project).artifact.id
    train(project)
    assert Pooled.open(project).artifact.id != before
    assert probabilities(project).equals(fresh)


def test_a_campaign_fitted_alone_against_the_pool_gets_the_scores_of_a_full_run(trained):
    whole, campaigns = probabilities(trained), read_roster(trained).active[:1]
    project = with_settings(trained, "[seeds]\nmax_negatives = 29999")
    for name in ("seed_set", *MODEL_ASSETS, "evaluation"):
        STAGES[name](project, campaigns)
    assert PooledModelFacts.of(project.store.get(f"global_local_model/{campaigns[0].key}")).fitted_alone
    assert probabilities(project).to_numpy() == pytest.approx(whole.to_numpy(), rel=1e-5)


def test_beyond_its_bound_the_pool_samples_the_largest_campaigns_and_keeps_both_classes(
    trained_folder, monkeypatch
):
    corpus = Corpus.learn(Project.open(trained_folder))
    sizes = np.array([len(rows) for rows in corpus.shared_examples])
    most = sizes.min() * len(sizes) + 50
    monkeypatch.setattr("conv_assets.training.corpus._MOST_ROWS", most + 200 * len(sizes))
    bounded = replace(corpus).shared_examples
    assert most - len(sizes) <= sum(map(len, bounded)) <= most < sizes.sum()
    assert len(bounded[sizes.argmin()]) == sizes.min()
    for seed_set, rows in zip(corpus.seed_sets, bounded, strict=True):
        assert min(seed_set.facts.positives, len(rows) // 3) <= seed_set.split.labels[rows].sum() < len(rows)


def test_a_pooled_fit_is_never_used_on_other_profiles(trained):
    project = with_settings(trained, "[features]\nprofile_days = 7")
    graph.user_profiles(project)
    with pytest.raises(InputError, match="pooled_fit was built on an earlier user_profiles"):
        STAGES["merge_model"](project, read_roster(project).active)


def gardeners(campaigns):
    """Every third user gardens. On each campaign, those of the given kind convert."""
    activity = [(f"u{i}", 1, f"{'hiking' if i % 3 else 'roses'} word{i % 7}") for i in range(300)]
    ads = [(f"u{i}", 5, "view", campaign) for campaign in campaigns for i in range(300)]
    ads += [
        (f"u{i}", 5.01, "conversion", c) for c, kind in campaigns.items() for i in range(150) if i % 3 == kind
    ]
    return activity, ads


def test_a_campaign_that_declines_to_share_learns_alone_and_teaches_nobody(tmp_path):
    campaigns = {"campaign_id": ["private"], "share_data": ["false"]}
    found = []
    for kind in (0, 1):
        project = write_logs(
            tmp_path / str(kind),
            *gardeners({"open": 1, "private": kind}),
            "[seeds]\nhorizon_days = 1",
            campaigns=campaigns,
        )
        train(project)
        found.append(probabilities(project))
    assert found[0]["open"].to_numpy() == pytest.approx(found[1]["open"].to_numpy(), rel=1e-4)
    assert found[0].at["u210", "private"] > 2 * found[0].at["u211", "private"]


def test_with_no_conversion_anywhere_users_are_ranked_by_the_creatives_words(tmp_path):
    creatives = {"campaign_id": ["a"], "creative_id": ["1"], "text": ["Roses for sale"]}
    project = write_logs(tmp_path, *gardeners({"a": None}), creatives=creatives)
    train(project)
    assert set(probabilities(project)["a"].nlargest(100).index) == {f"u{i}" for i in range(0, 300, 3)}
    assert np.isnan(project.store.get("evaluation/a").folder.read_frame(tables.ROWS)["auc"]).all()
    assert "has none in its seed set" in EvaluationFacts.of(project.store.get("evaluation/a")).no_auc_because


def weekly_gardeners(folder, first_weeks, settings=""):
    """Every third of 600 users gardens. Each week from its first, ten more gardeners convert on each campaign."""
    activity = [
        (f"u{i}", day, f"{'hiking' if i % 3 else 'roses'} word{i % 7}") for i in range(600) for day in (1, 56)
    ]
    ads = [
        (f"u{3 * (10 * week + i)}", 7 * week + 3, "conversion", campaign)
        for campaign, first_week in first_weeks.items()
        for week in range(first_week, 8)
        for i in range(10)
    ]
    return write_logs(folder, activity, ads, settings)


def aucs(project, key):
    return EvaluationFacts.of(project.store.get(f"evaluation/{key}")).auc


def test_the_further_tests_are_fitted_on_request_and_change_no_score_or_other_auc(tmp_path):
    plain = weekly_gardeners(tmp_path / "plain", {"a": 1, "b": 2})
    tested = weekly_gardeners(tmp_path / "tested", {"a": 1, "b": 2}, "[models]\nall_tests = true")
    train(plain)
    train(tested)
    assert set(Pooled.open(plain).facts.fits) == {FINAL, EARLY}
    further = aucs(tested, "a")
    assert min(further.pop("cold_start"), further.pop("user_folds")) > 0.7
    assert aucs(plain, "a") == further
    assert probabilities(plain).equals(probabilities(tested))


def test_a_campaign_too_young_for_later_days_is_tested_on_folds_in_a_backfill_and_in_a_run(tmp_path):
    train(weekly_gardeners(tmp_path, {"old": 1}))
    project = weekly_gardeners(tmp_path, {"old": 1, "young": 5})
    trained = frozenset(stage.name for stage in graph.leading_to(["evaluation"]))
    backfill = RunOptions(RunOptions.backfill(["young"]).wanted & trained, ["young"])
    for options, fits in [(backfill, {FINAL, EARLY}), (RunOptions(trained), set(FITS))]:
        Runner(project, options).run()
        facts = EvaluationFacts.of(project.store.get("evaluation/young"))
        assert set(Pooled.open(project).facts.fits) == fits
        assert facts.tested_on == "user_folds"
        assert min(facts.auc["merge"], facts.auc["global_local"]) > 0.7

"""A column means the same in training and in serving."""

import numpy as np
import pytest

from conv_assets.features.memory import Memories, Memory
from conv_assets.features.profiles import Profiles
from conv_assets.project import Project
from conv_assets.project.basics.days import day_date
from conv_assets.roster import read_roster
from conv_assets.seeds.likeness import LIKENESS, OF_CONVERTERS
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.stages import prepare
from conv_assets.training.campaign_models import FITTED_MODELS
from conv_assets.training.columns import PAIRS
from conv_assets.training.corpus import Corpus
from conv_assets.training.pooled import Pooled
from conv_assets.training.registry import StoredModels, kind_of
from conv_assets.training.tree_columns import TREE_NAMES, tree_columns
from tests.logs import write_logs

KEY = "camping-01"


@pytest.mark.parametrize("model", FITTED_MODELS)
def test_a_served_model_scores_a_training_example_as_its_fit_did(trained_folder, model):
    project = Project.open(trained_folder)
    pooled, seed_set = Pooled.open(project), SeedSet.open(project, KEY)
    kind, stored = kind_of(model), StoredModels(project, pooled, KEY)
    users, raw = pooled.space.encode(seed_set), kind.model(stored)
    fitted = kind.scores(stored, seed_set)[model].training[:, 3]
    if raw.boosted:  # whose likeness is that of the as-of day
        dense = raw.pairing.rows(users, seed_set.split.labels).dense
        columns = raw.boosted.columns(users, raw.pairing.columns(users))
        columns[:, np.isin(TREE_NAMES, LIKENESS)] = seed_set.likeness()
        assert np.array_equal(columns, tree_columns(users.encoder, dense, seed_set.likeness()))
        served = raw.boosted.trees.scores(columns)
    else:
        served = raw.logits(users)
    assert np.ptp(fitted) > 0.01
    assert served == pytest.approx(fitted, abs=1e-4, rel=2**-11)  # stored scores have twelve binary digits


def test_every_column_of_an_example_is_what_a_run_on_that_day_would_have_served(trained):
    seed_set, features = SeedSet.open(trained, KEY), Profiles.open(trained).features["feature"]
    day = seed_set.test_day
    on_day = (seed_set.examples()["day"] == day).to_numpy()
    ids, snapshot, likeness = (
        seed_set.examples()["user_id"][on_day],
        seed_set.snapshot().take(on_day),
        seed_set.likeness()[on_day],
    )

    prepare(trained, day_date(day))
    profiles = Profiles.open(trained)
    served = profiles.at(ids.to_numpy(), day)
    assert np.array_equal(served.summary, snapshot.summary)
    then = profiles.features["feature"]
    assert (
        snapshot.counts[:, features.index[features.isin(then)][features[features.isin(then)].argsort()]]
        != served.counts[:, then.argsort().to_numpy()]
    ).nnz == 0
    # Rarity is counted on the as-of day, and so is the vocabulary, so these agree closely but not exactly.
    now = SeedSet.open(trained, KEY).likeness_now().columns(Memories(Memory.of(profiles.features), served))
    assert now[:, -2:] == pytest.approx(likeness[:, -2:])
    for column, name in enumerate(LIKENESS[:-2]):
        assert np.corrcoef(now[:, column], likeness[:, column])[0, 1] > 0.75, name
        assert abs(now[:, column].mean() - likeness[:, column].mean()) < 0.2, name


def test_no_column_drifts_between_the_cutoff_days_and_the_as_of_day(tmp_path):
    """The logs begin together and every user sees ads all the time, so all raw counts grow."""
    random, users = np.random.default_rng(0), 500
    who, times = random.integers(users, size=20_000), random.uniform(0, 42, 20_000)
    activity = [
        (f"u{u}", t, f"offer{random.integers(60)} {'offer' * (u % 2)}")
        for u, t in zip(who, times, strict=True)
    ]
    ads = [(f"u{u}", day + 0.3, "view", c) for u in range(users) for day in range(0, 42, 5) for c in "ab"]
    ads += [
        (f"u{u}", random.uniform(0, 42), e, c)
        for u in range(users)
        for e in ("click", "conversion")
        for c in "ab"
        if random.random() < 0.3
    ]
    project = write_logs(tmp_path, activity, ads)
    prepare(project)
    corpus = Corpus.learn(project)
    space, seed_set, view = corpus.space, corpus.seed_sets[0], corpus.view(0)
    rows, split = corpus.rows(0), seed_set.split
    training = np.hstack([rows.dense, seed_set.likeness()[:, :OF_CONVERTERS]])[:, PAIRS.start :]
    listed = ~np.isin(corpus.reference_draws, seed_set.excluded_draws())
    likeness = seed_set.likeness_now().columns(space.reference.memories)[:, :OF_CONVERTERS]
    serving = np.hstack([view.pairing.rows(space.reference, listed).dense, likeness])[listed, PAIRS.start :]
    recent = ~split.labels & (split.days >= read_roster(project).as_of - 28)
    assert np.abs(training[recent].mean(axis=0) - serving.mean(axis=0)).max() < 0.45
    assert space.drift.abs().to_numpy().max() > 2  # what they would have differed by

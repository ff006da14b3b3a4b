"""Each linear model's partition holds its weights by feature name."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from conv_assets.maths.folds import FINAL
from conv_assets.project import Project
from conv_assets.roster import read_roster
from conv_assets.stages import train
from conv_assets.stages.graph import STAGES
from conv_assets.training.campaign_models import MODEL_ASSETS
from conv_assets.training.columns import GOAL_KEYS, PAIR_KEYS, SUMMARY_KEYS
from conv_assets.training.evaluation_facts import EvaluationFacts
from conv_assets.training.pooled import Pooled
from conv_assets.training.registry import StoredModels, kind_of
from conv_assets.training.scoring import Model
from conv_assets.training.weights import strongest_weights

KEY = "camping-01"
LINEAR = ["local", "merge", "interaction", "global_local"]


def read_weights(project, model, key=KEY):
    return pd.read_parquet(project.store.get(f"{model}_model/{key}").folder.url("rows.parquet"))


def values_by_name(space, pairing):
    """The reference users' value of every column, under the names that the table of weights should use."""
    users = space.reference
    latent = [f"latent:{number + 1}" for number in range(users.latent.shape[1])]
    blocks = [
        pd.DataFrame(users.sparse.toarray(), columns=space.features["feature"]),
        pd.DataFrame(users.summaries, columns=[f"summary:{key}" for key in SUMMARY_KEYS]),
        pd.DataFrame(users.latent, columns=latent),
        pd.DataFrame(pairing.columns(users), columns=[f"pair:{key}" for key in (*PAIR_KEYS, *GOAL_KEYS)]),
    ]
    return pd.concat(blocks, axis=1)


def test_the_table_reproduces_each_models_logits_and_probabilities(trained_folder):
    project = Project.open(trained_folder)
    pooled = Pooled.open(project)
    users = pooled.space.reference
    for campaign in read_roster(project).active:
        stored = StoredModels(project, pooled, campaign.key)
        values = values_by_name(pooled.space, kind_of("merge").model(stored).pairing)
        calibration = EvaluationFacts.of(project.store.get(f"evaluation/{campaign.key}")).calibration
        for model in LINEAR:
            table = read_weights(project, model, campaign.key)
            assert table["feature"].is_unique and table["label"].str.len().all()
            scores = values[table["feature"]].to_numpy() @ table["weight"].to_numpy(float)
            assert np.ptp(scores) > 0.01 or not kind_of(model).is_trained(stored)
            assert scores == pytest.approx(kind_of(model).model(stored).logits(users), abs=1e-4)
            slope, intercept = calibration[model]
            served = Model.calibrated(project, pooled, campaign.key, model).probabilities(users)
            assert slope * scores + intercept == pytest.approx(logit(served), abs=1e-3)


def test_the_parts_of_global_local_add_up_and_a_new_campaign_has_no_own_part(trained_folder):
    project = Project.open(trained_folder)
    tables = {
        campaign.key: read_weights(project, "global_local", campaign.key).set_index("feature")
        for campaign in read_roster(project).active
    }
    table = tables[KEY]
    parts = table[["shared", "metadata", "own"]]
    assert parts.any().all()
    assert parts.sum(axis=1).to_numpy() == pytest.approx(table["weight"].to_numpy(), abs=1e-6)
    new = tables["flights-05"]
    assert new["metadata"].any() and not new["own"].any()
    words = table.index[table.index.str.startswith("word:")].intersection(new.index)
    assert len(words) > 100 and table["shared"][words].equals(new["shared"][words])


def test_a_campaign_that_is_fitted_alone_gets_the_same_table(trained):
    before = read_weights(trained, "global_local")
    (trained.data / "settings.toml").write_text("[seeds]\nmax_negatives = 29999")
    project = Project.open(trained.data)
    for name in ("seed_set", "global_local_model"):
        STAGES[name](project, [read_roster(project).campaigns[KEY]])
    assert project.store.get(f"global_local_model/{KEY}").meta["fitted_alone"]
    pd.testing.assert_frame_equal(read_weights(project, "global_local"), before, atol=1e-5)


@pytest.mark.parametrize("model", LINEAR)
def test_the_strongest_weights_name_no_rare_feature(trained_folder, model):
    project = Project.open(trained_folder)
    artifact = project.store.get(f"{model}_model/{KEY}")
    table = read_weights(project, model).set_index("feature")
    rarest_shown = int(table["users"][strongest_weights(artifact, 1)["feature"]].min())
    for min_users in (rarest_shown, rarest_shown + 1):
        shown = strongest_weights(artifact, min_users)
        allowed = table[~(table["users"] < min_users) & ~table.index.str.startswith("latent:")]
        assert set(shown["feature"]) <= set(allowed.index)
        assert list(shown["weight"].abs()) == list(allowed["weight"].abs().nlargest(10))
    assert strongest_weights(project.store.get(f"trees_model/{KEY}"), 1) is None


def test_the_trees_table_counts_their_splits_by_column(trained_folder):
    project = Project.open(trained_folder)
    table = read_weights(project, "trees")
    inner_nodes = Pooled.open(project).trees[FINAL].nodes["left"] > 0
    assert table["label"].is_unique and table["splits"].sum() == inner_nodes.sum() > 0


def test_changing_the_served_model_redoes_the_evaluation_and_fits_nothing(trained):
    def versions():
        names = ["pooled_fit", *(f"{asset}/{KEY}" for asset in ("seed_set", *MODEL_ASSETS, "evaluation"))]
        return {name: trained.store.get(name).folder.name for name in names}

    before = versions()
    (trained.data / "settings.toml").write_text('[models]\nserve = "merge"')
    train(Project.open(trained.data))
    assert [name for name, folder in versions().items() if folder != before[name]] == [f"evaluation/{KEY}"]
    assert EvaluationFacts.of(trained.store.get(f"evaluation/{KEY}")).served == "merge"

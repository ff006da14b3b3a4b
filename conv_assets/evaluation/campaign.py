"""A campaign's evaluation: every model's and rule's AUC, the served model, and each model's calibration.

The artifact holds `rows.parquet` (the rows of `evaluation.csv`), `tests.parquet` (those of `tests.csv`) and
`held_out.parquet`: for each example that is reported on, its label, weight, fold, period and draw, the served model's
probability, and the best rule's score.
"""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from conv_assets import tables
from conv_assets.basics.days import day_date
from conv_assets.evaluation.auc import FEWEST_CONVERTERS, cross_validated_auc
from conv_assets.evaluation.calibrator import Calibrator, Scores
from conv_assets.evaluation.choice import DEFAULT, served_model
from conv_assets.evaluation.rules import RULES, rule_scores
from conv_assets.maths.blending import blend
from conv_assets.maths.folds import FINAL
from conv_assets.project import Scope, StageScope, stage
from conv_assets.roster import Campaign
from conv_assets.seeds.likeness import trust_of
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.store import Artifact, Folder
from conv_assets.training.campaign_models import (
    FILE,
    MODEL_ASSETS,
    MODELS,
    LocalFacts,
    each_campaign,
    model_artifact,
)
from conv_assets.training.evaluation_facts import EvaluationFacts
from conv_assets.training.pooled import Pooled, require_built_from
from conv_assets.training.scoring import BLEND, Model

SERVABLE = (*MODELS, BLEND)


def model_scores(scope: Scope, pooled: Pooled, key: str, seed_set: SeedSet) -> dict[str, Scores]:
    """Of each of `SERVABLE`, and then of each local algorithm."""
    arrays = {model: model_artifact(scope, model, key).folder.read_arrays(FILE) for model in MODELS}
    logistic = pooled.settings.loss == "logistic"
    found = {
        model: Scores(each["scores"], each["later"], model == "trees" or (logistic and model != "local"))
        for model, each in arrays.items()
    }
    linear, trees, shares = found[DEFAULT], found["trees"], np.array(pooled.facts.tree_shares)
    by_fit = trust_of(seed_set.likeness())[:, None] * np.append(shares, shares[FINAL])
    by_fold = trust_of(seed_set.later.likeness()) * shares[seed_set.later.split.folds]
    found[BLEND] = Scores(
        blend(linear.training, trees.training, by_fit), blend(linear.later, trees.later, by_fold), logistic
    )
    for algorithm in LocalFacts.of(model_artifact(scope, "local", key)).algorithms:
        name = f"local_{algorithm}"
        found[name] = Scores(arrays["local"][f"{name} scores"], arrays["local"][f"{name} later"], False)
    return found


def _served(scope: Scope, pooled: Pooled, key: str, seed_set: SeedSet) -> str:
    served: str = scope.settings.models.serve
    if served == "auto":
        linear = (model for model in MODELS if model != "trees")
        inner_auc = {
            m: model_artifact(scope, m, key).folder.read_arrays(FILE, ["inner_auc"])["inner_auc"]
            for m in linear
        }
        served = served_model(inner_auc, int((seed_set.split.tuning(FINAL) & seed_set.split.labels).sum()))
        if served == DEFAULT and pooled.facts.tree_shares[FINAL] * seed_set.likeness_now().trust:
            served = BLEND
    untrained = {
        "local": not LocalFacts.of(model_artifact(scope, "local", key)).nonzero_weights,
        "trees": not pooled.trees[FINAL].nodes["left"].any(),
    }
    return DEFAULT if untrained.get(served) else served


def _row(campaign: Campaign, name: str, examples: SeedSet, scores: np.ndarray) -> dict[str, Any]:
    labels, auc = examples.split.labels, asdict(cross_validated_auc(examples.split, scores))
    counts = {"positives": int(labels.sum()), "negatives": int((~labels).sum())}
    return {"campaign_id": campaign.id, "model": name, **auc, **counts}


def _tests(scope: Scope, campaign: Campaign, seed_set: SeedSet, scores: Scores) -> list[dict[str, Any]]:
    """Global+local as a new campaign, on other users of the same days, and on later days."""
    arrays, later = (
        model_artifact(scope, DEFAULT, campaign.key).folder.read_arrays(FILE, ["cold_start"]),
        seed_set.later,
    )
    tests = [
        _row(campaign, "cold_start", seed_set.reported, arrays["cold_start"]),
        _row(campaign, "user_folds", seed_set, scores.training),
    ]
    if len(scores.later):
        events = rule_scores(later.summary(), later.likeness())["most_active"]
        tests += [
            _row(campaign, "out_of_time", later, scores.later),
            _row(campaign, "out_of_time_most_active", later, events),
        ]
    return tests


def _no_auc_because(reported: SeedSet) -> str:
    converters, compared = int(reported.split.labels.sum()), reported.split.pairs().positives
    needs = f"An AUC needs {FEWEST_CONVERTERS} converters to test on"
    if converters < FEWEST_CONVERTERS:
        return f"{needs}, and the campaign has {converters or 'none'} in its seed set."
    return (
        f"{needs}, and {compared or 'none'} of the campaign's {converters} can be set against non-converters "
        "whom its ads reached alike."
    )


def _write(
    scope: Scope, pooled: Pooled, campaign: Campaign, seed_set: SeedSet, folder: Folder
) -> EvaluationFacts:
    models, reported = model_scores(scope, pooled, campaign.key, seed_set), seed_set.reported
    served, forward = _served(scope, pooled, campaign.key, seed_set), seed_set.tested_on == "later_days"
    scores = {name: each.later if forward else each.training for name, each in models.items()}
    scores |= rule_scores(reported.summary(), reported.likeness())
    rows = pd.DataFrame([_row(campaign, name, reported, each) for name, each in scores.items()])
    folder.write_table(tables.ROWS, rows.assign(served=rows["model"] == served, tested_on=seed_set.tested_on))
    tests = _tests(scope, campaign, seed_set, models[DEFAULT])
    folder.write_table("tests.parquet", pd.DataFrame(tests))
    aucs = {
        row["model"]: None if np.isnan(row["auc"]) else row["auc"]
        for row in [*rows.to_dict("records"), *tests]
    }
    rule = max(RULES, key=lambda name: aucs[name] or 0)

    horizon = campaign.settings(scope.settings.seeds).horizon_days
    calibrator, examples = Calibrator(pooled, seed_set, horizon), reported.examples()
    held_out = examples[["label", "weight", "fold", "period", "draw"]]
    folder.write_table(
        "held_out.parquet",
        held_out.assign(probability=calibrator.held_out(models[served]), rule=scores[rule]),
    )
    lines = {
        model: calibrator.line(models[model], Model.raw(scope, pooled, campaign.key, model))
        for model in SERVABLE
    }
    days = reported.periods()["days"].max() if seed_set.on_cutoff_days and len(examples) else None
    return EvaluationFacts(
        rows=len(rows),
        no_auc_because=_no_auc_because(reported) if aucs[served] is None else None,
        served=served,
        auc=aucs,
        best_rule=rule,
        tested_on=seed_set.tested_on,
        tested_from=day_date(examples["day"].min()) if len(examples) else None,
        tested_days=None if days is None else int(days),
        horizon_days=horizon,
        forecast_rate=calibrator.rate,
        calibration=lines,
    )


def _evaluate(scope: StageScope, pooled: Pooled, campaign: Campaign) -> Artifact:
    seed_set = SeedSet.open(scope, campaign.key)
    models = [model_artifact(scope, model, campaign.key) for model in MODELS]
    for model in models:
        require_built_from(model, seed_set.artifact)
    for model in models[1:]:
        require_built_from(model, pooled.artifact)
    return scope.build(partial(_write, scope, pooled, campaign, seed_set), campaign)


@stage(
    "evaluation",
    group="results",
    inputs=[*MODEL_ASSETS, "seed_set", "pooled_fit", "user_profiles"],
    settings=["models.serve", "seeds.horizon_days"],
    facts=EvaluationFacts,
    per_campaign=True,
    kept=True,
)
def build_evaluations(scope: StageScope, campaigns: list[Campaign]) -> list[Artifact]:
    """One row per model: its AUC on later days, with a 95% interval, beside those of simple rules."""
    return each_campaign(scope, "Evaluations", partial(_evaluate, scope, Pooled.open(scope)), campaigns)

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

from conv_assets.evaluation.auc import FEWEST_CONVERTERS, cross_validated_auc
from conv_assets.evaluation.calibrator import Calibrator
from conv_assets.evaluation.choice import DEFAULT, served_model
from conv_assets.maths.folds import FINAL
from conv_assets.project import Scope, StageScope, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.store import Artifact, Folder
from conv_assets.project.store.lineage import require_built_from
from conv_assets.roster import Campaign
from conv_assets.seeds.rules import RULES
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.campaign_models import MODEL_ASSETS
from conv_assets.training.evaluation_facts import EvaluationFacts
from conv_assets.training.kind import ExampleScores
from conv_assets.training.pooled import Pooled
from conv_assets.training.pooled_models import GlobalLocal
from conv_assets.training.registry import MODELS, StoredModels, kind_of
from conv_assets.training.scoring import logits_of

SERVABLE = tuple(MODELS)


def _served(stored: StoredModels, seed_set: SeedSet, scores: dict[str, ExampleScores]) -> str:
    served = stored.scope.settings.models.serve
    if served == "auto":
        inner_auc = {name: each.inner_auc for name, each in scores.items() if each.inner_auc is not None}
        served = served_model(inner_auc, int((seed_set.split.tuning(FINAL) & seed_set.split.labels).sum()))
        if served == DEFAULT and stored.pooled.facts.tree_shares[FINAL] * seed_set.likeness_now().trust:
            served = "blend"
    return served if kind_of(served).is_trained(stored) else DEFAULT


def _row(campaign: Campaign, name: str, examples: SeedSet, scores: np.ndarray) -> dict[str, Any]:
    labels, auc = examples.split.labels, asdict(cross_validated_auc(examples.split, scores))
    counts = {"positives": int(labels.sum()), "negatives": int((~labels).sum())}
    return {"campaign_id": campaign.id, "model": name, **auc, **counts}


def _tests(
    stored: StoredModels, campaign: Campaign, seed_set: SeedSet, scores: ExampleScores
) -> list[dict[str, Any]]:
    """Global+local as a new campaign, on other users of the same days, and on later days."""
    arrays, later = GlobalLocal(DEFAULT).arrays(stored, ["cold_start"]), seed_set.later
    tests = [_row(campaign, name, seed_set.reported, each) for name, each in arrays.items()]
    tests.append(_row(campaign, "user_folds", seed_set, scores.training))
    if len(scores.later):
        events = later.rule_scores["most_active"]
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
    stored, reported = StoredModels(scope, pooled, campaign.key), seed_set.reported
    found = {
        name: each for model in SERVABLE for name, each in kind_of(model).scores(stored, seed_set).items()
    }
    models = {name: found[name] for name in SERVABLE} | found
    served, forward = _served(stored, seed_set, models), seed_set.tested_on == "later_days"
    scores = {name: each.later if forward else each.training for name, each in models.items()}
    scores |= reported.rule_scores
    rows = pd.DataFrame([_row(campaign, name, reported, each) for name, each in scores.items()])
    folder.write_table(tables.ROWS, rows.assign(served=rows["model"] == served, tested_on=seed_set.tested_on))
    tests = _tests(stored, campaign, seed_set, models[DEFAULT])
    folder.write_table("tests.parquet", pd.DataFrame(tests))
    aucs = {
        row["model"]: None if np.isnan(row["auc"]) else row["auc"]
        for row in [*rows.to_dict("records"), *tests]
    }
    rule = max(RULES, key=lambda name: aucs[name] or 0)

    horizon = campaign.settings(scope.settings.seeds).horizon_days
    calibrator, examples = Calibrator(pooled, seed_set, horizon), reported.examples()
    held_out = examples[["label", "weight", "fold", "period", "draw"]].assign(
        probability=calibrator.held_out(models[served]).astype(np.float32),
        rule=scores[rule].astype(np.float32),
    )
    folder.write_table("held_out.parquet", held_out)
    references = logits_of([kind_of(model).model(stored) for model in SERVABLE], pooled.space.reference)
    lines = {
        model: calibrator.line(models[model], each) for model, each in zip(SERVABLE, references, strict=True)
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
    for model in (scope.store.get(f"{asset}/{campaign.key}") for asset in MODEL_ASSETS):
        require_built_from(model, seed_set.artifact)
        if pooled.artifact.name in model.built_from:
            require_built_from(model, pooled.artifact)
    return scope.build(partial(_write, scope, pooled, campaign, seed_set), campaign)


def build_evaluations(scope: StageScope, campaigns: list[Campaign], pooled: Pooled) -> list[Artifact]:
    """One row per model: its AUC on later days, with a 95% interval, beside those of simple rules."""
    return scope.build_each(campaigns, partial(_evaluate, scope, pooled), "Evaluations")

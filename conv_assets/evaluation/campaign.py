"""A campaign's evaluation: every model's and rule's AUC, the served model, and each model's calibration.

The artifact holds `rows.parquet` (the rows of `evaluation.csv`), `tests.parquet` (those of `tests.csv`) and
`held_out.parquet`: for each example that is reported on, its label, weight, fold, period and draw, the served model's
probability, and the best rule's score. The first and the last cover only the campaign's `Population`.
"""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from conv_assets.evaluation.auc import FEWEST_CONVERTERS, cross_validated_auc
from conv_assets.evaluation.calibration_sample import CalibrationSample, draw_calibration_sample
from conv_assets.evaluation.calibrator import Calibrator
from conv_assets.evaluation.choice import DEFAULT, served_model
from conv_assets.evaluation.forecast import Level, read_levels
from conv_assets.evaluation.population import Population, read_populations
from conv_assets.features.profiles import Profiles
from conv_assets.maths.folds import FINAL, FITS
from conv_assets.project import Scope, StageScope, tables
from conv_assets.project.basics.days import day_date
from conv_assets.project.inputs import Table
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
"""The names of all models, each of which can serve a campaign."""


def _choose_served(stored: StoredModels, seed_set: SeedSet, scores: dict[str, ExampleScores]) -> str:
    """Return the name of the model that serves the campaign. Global+local stands in for one that is untrained."""
    served = stored.scope.settings.models.serve
    if served == "auto":
        inner_auc = {name: model.inner_auc for name, model in scores.items() if model.inner_auc is not None}
        served = served_model(inner_auc, int((seed_set.split.tuning(FINAL) & seed_set.split.labels).sum()))
        if served == DEFAULT and stored.pooled.facts.tree_shares[FINAL] * seed_set.likeness_now().trust:
            served = "blend"
    return served if kind_of(served).is_trained(stored) else DEFAULT


def _auc_row(
    campaign: Campaign, name: str, examples: SeedSet, scores: np.ndarray, wanted: np.ndarray | None = None
) -> dict[str, Any]:
    labels = examples.split.labels if wanted is None else examples.split.labels[wanted]
    return {
        "campaign_id": campaign.id,
        "model": name,
        **asdict(cross_validated_auc(examples.split, scores, wanted)),
        "positives": int(labels.sum()),
        "negatives": int((~labels).sum()),
    }


def _test_rows(
    stored: StoredModels, campaign: Campaign, seed_set: SeedSet, scores: ExampleScores
) -> list[dict[str, Any]]:
    """Return the AUCs of global+local as a new campaign, on other users of the same days, and on later days.

    A test is left out if its fits were not made, which `models.all_tests` decides.
    """
    rows = []
    cold_start = GlobalLocal(DEFAULT).arrays(stored, ["cold_start"]).get("cold_start")
    if cold_start is not None:
        rows.append(_auc_row(campaign, "cold_start", seed_set.reported, cold_start))
    if seed_set.split.fits(stored.pooled.settings.all_tests) == FITS:
        rows.append(_auc_row(campaign, "user_folds", seed_set, scores.training))
    if len(scores.later):
        later = seed_set.later
        rows.append(_auc_row(campaign, "out_of_time", later, scores.later))
        rows.append(_auc_row(campaign, "out_of_time_most_active", later, later.rule_scores["most_active"]))
    return rows


def _no_auc_because(reported: SeedSet, wanted: np.ndarray | None) -> str:
    converters = int(reported.split.labels.sum())
    compared = reported.split.pairs(wanted).positives
    needs = f"An AUC needs {FEWEST_CONVERTERS} converters to test on"
    if wanted is not None and reported.split.pairs().positives >= FEWEST_CONVERTERS:
        return f"{needs}, and it has {compared or 'none'} among the users whom the campaign may list."
    if converters < FEWEST_CONVERTERS:
        return f"{needs}, and the campaign has {converters or 'none'} in its seed set."
    return (
        f"{needs}, and {compared or 'none'} of the campaign's {converters} can be set against non-converters "
        "whom its ads reached alike."
    )


def _all_scores(stored: StoredModels, seed_set: SeedSet) -> dict[str, ExampleScores]:
    """Return the scores of every model by name, followed by those of the models' variants."""
    scores: dict[str, ExampleScores] = {}
    for model in SERVABLE:
        scores |= kind_of(model).scores(stored, seed_set)
    return {model: scores[model] for model in SERVABLE} | scores


def _calibrate(
    stored: StoredModels, calibrator: Calibrator, scores: dict[str, ExampleScores]
) -> dict[str, tuple[float, float]]:
    """Return each model's slope and intercept."""
    models = [kind_of(name).model(stored) for name in SERVABLE]
    sampled_logits = logits_of(models, calibrator.sample.users)
    return {
        name: calibrator.line(scores[name], logits)
        for name, logits in zip(SERVABLE, sampled_logits, strict=True)
    }


def _write(
    scope: Scope,
    pooled: Pooled,
    sample: CalibrationSample,
    campaign: Campaign,
    seed_set: SeedSet,
    level: Level,
    population: Population,
    folder: Folder,
) -> EvaluationFacts:
    stored = StoredModels(scope, pooled, campaign.key)
    reported = seed_set.reported
    scores = _all_scores(stored, seed_set)
    served = _choose_served(stored, seed_set, scores)
    calibrator = Calibrator(sample, seed_set, level)
    examples = reported.examples()
    probabilities = calibrator.held_out(scores[served])
    wanted = population.members(probabilities, examples["weight"].to_numpy(), level.rate)
    on_later_days = seed_set.tested_on == "later_days"
    rankings = {name: model.later if on_later_days else model.training for name, model in scores.items()}
    rankings |= reported.rule_scores
    rows = pd.DataFrame(
        [_auc_row(campaign, name, reported, ranking, wanted) for name, ranking in rankings.items()]
    )
    folder.write_table(tables.ROWS, rows.assign(served=rows["model"] == served, tested_on=seed_set.tested_on))
    tests = _test_rows(stored, campaign, seed_set, scores[DEFAULT])
    folder.write_table("tests.parquet", pd.DataFrame(tests))
    aucs = {
        row["model"]: None if np.isnan(row["auc"]) else row["auc"]
        for row in [*rows.to_dict("records"), *tests]
    }
    best_rule = max(RULES, key=lambda name: aucs[name] or 0)

    held_out = examples[["label", "weight", "fold", "period", "draw"]].assign(
        probability=probabilities.astype(np.float32),
        rule=rankings[best_rule].astype(np.float32),
    )
    folder.write_table("held_out.parquet", held_out if wanted is None else held_out[wanted])
    days = reported.periods()["days"].max() if seed_set.on_cutoff_days and len(examples) else None
    return EvaluationFacts(
        rows=len(rows),
        no_auc_because=_no_auc_because(reported, wanted) if aucs[served] is None else None,
        served=served,
        auc=aucs,
        best_rule=best_rule,
        tested_on=seed_set.tested_on,
        tested_from=day_date(examples["day"].min()) if len(examples) else None,
        tested_days=None if days is None else int(days),
        population=population.description,
        horizon_days=campaign.settings(scope.settings.seeds).horizon_days,
        forecast_rate=level.rate,
        forecast_error=level.error,
        calibration=_calibrate(stored, calibrator, scores),
    )


def _evaluate(
    scope: StageScope,
    pooled: Pooled,
    sample: CalibrationSample,
    campaign: Campaign,
    level: Level,
    population: Population,
) -> Artifact:
    seed_set = SeedSet.open(scope, campaign.key)
    for model in (scope.store.get(f"{asset}/{campaign.key}") for asset in MODEL_ASSETS):
        require_built_from(model, seed_set.artifact)
        if pooled.artifact.name in model.built_from:
            require_built_from(model, pooled.artifact)
    return scope.build(
        partial(_write, scope, pooled, sample, campaign, seed_set, level, population), campaign
    )


def build_evaluations(
    scope: StageScope, campaigns: list[Campaign], pooled: Pooled, forecast: Table, profiles: Profiles
) -> list[Artifact]:
    """Return these campaigns' evaluations, and make those that are not up to date.

    Raises `InputError` if a campaign's models were fitted on another seed set or pooled fit than the stored ones.
    """

    def build(stale: list[Campaign]) -> Iterator[Artifact]:
        sample = draw_calibration_sample(scope, profiles, pooled.space.encoder)
        evaluate = partial(_evaluate, scope, pooled, sample)
        return scope.engine.map_in_processes(
            evaluate, stale, read_levels(forecast, stale), read_populations(scope, stale)
        )

    return scope.build_stale(campaigns, build, "Evaluations")

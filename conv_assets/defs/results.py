"""Evaluations, audiences and the report."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import dagster as dg

from conv_assets.defs import checks, metadata
from conv_assets.defs.building import asset, build_partitions, campaign_asset, from_campaign_stage
from conv_assets.defs.resources import OpenProject
from conv_assets.evaluation.campaign import SERVABLE, build_evaluations
from conv_assets.evaluation.checks import campaign_checks
from conv_assets.evaluation.evidence import build_evidence
from conv_assets.evaluation.rules import RULES
from conv_assets.project import Project
from conv_assets.publishing import build_next_audiences
from conv_assets.report import build_report
from conv_assets.report.ui import campaign_markdown
from conv_assets.roster import Campaign
from conv_assets.store import Artifact
from conv_assets.training.campaign_models import MODELS


def _evaluate(project: Project, campaigns: list[Campaign]) -> list[Artifact]:
    evaluations = build_evaluations(project, campaigns)
    build_evidence(project, campaigns)
    return evaluations


def _show_evaluation(project: Project, artifact: Artifact) -> dict[str, Any]:
    served, aucs = artifact.meta["served"], artifact.meta["auc"]
    facts = {"auc": aucs[served], "served": served, "rows": artifact.meta["rows"]}
    facts |= {f"auc_{model}": aucs[model] for model in (*SERVABLE, *RULES, "cold_start")}
    facts |= {
        name: artifact.meta[name] for name in ("tested_on", "tested_from", "tested_days", "horizon_days")
    }
    charts = campaign_markdown(project, artifact.name.removeprefix("evaluation/"))
    return metadata.facts(facts) | metadata.table(artifact) | {"charts": dg.MetadataValue.md(charts)}


@campaign_asset(
    group_name="results",
    deps=[f"{model}_model" for model in MODELS],
    check_specs=checks.specs,
    dagster_type=dg.Nothing,
)
def evaluation(context: dg.AssetExecutionContext, project: OpenProject) -> Iterator[Any]:
    """One row per model: its AUC on later days, with a 95% interval, beside those of simple rules."""
    campaigns = build_partitions(context, project, _evaluate, partial(_show_evaluation, project))
    yield dg.MaterializeResult()
    yield from checks.results(campaign_checks(project, campaigns), context.has_partition_key)


audience = from_campaign_stage(
    "audience",
    "results",
    ["evaluation", "user_profiles", "opt_outs", "users"],
    build_next_audiences,
    "One row per user to target, best first, without converters and opt-outs; and the files to upload.",
)


@asset(group_name="results", deps=list(build_report.inputs))
def report(project: OpenProject) -> dg.MaterializeResult:
    """`report.html` and the tables behind it, for all campaigns."""
    return dg.MaterializeResult(metadata=metadata.facts(build_report(project).meta))

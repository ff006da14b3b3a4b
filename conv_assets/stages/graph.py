"""Every stage, in an order in which they can be built. Adding one here adds its asset."""

from collections.abc import Iterable

from conv_assets import response
from conv_assets.audiences import build_audiences, build_holdout, build_opt_outs, build_overlap
from conv_assets.audiences.incrementality import build_incrementality
from conv_assets.audiences.uplift import build_experiments, build_uplift_model
from conv_assets.crawl import build_landing_pages
from conv_assets.evaluation.campaign import build_evaluations
from conv_assets.evaluation.evidence import build_evidence
from conv_assets.evaluation.held_out import build_held_out
from conv_assets.features.campaigns import build_campaign_vectors
from conv_assets.features.stage import build_user_profiles
from conv_assets.ingest import TABLE_STAGES
from conv_assets.people.stage import build_people
from conv_assets.project import Stage
from conv_assets.report import build_report
from conv_assets.report.reasons import build_reasons
from conv_assets.roster import build_roster
from conv_assets.seeds.delays import build_conversion_delays
from conv_assets.seeds.stage import build_seed_sets
from conv_assets.training.campaign_models import MODEL_STAGES
from conv_assets.training.pooled_fit import build_pooled_fit

_DECLARED: list[Stage] = [
    *TABLE_STAGES.values(),
    build_opt_outs,
    build_roster,
    build_people,
    build_experiments,
    build_landing_pages,
    build_campaign_vectors,
    build_user_profiles,
    build_conversion_delays,
    build_seed_sets,
    build_pooled_fit,
    *MODEL_STAGES,
    build_evaluations,
    build_evidence,
    build_held_out,
    build_uplift_model,
    build_audiences,
    build_holdout,
    build_overlap,
    build_reasons,
    response.build_labelled_impressions,
    response.build_id_churn,
    response.build_click_model,
    response.build_conversion_model,
    response.build_response_evaluation,
    build_incrementality,
    build_report,
]
STAGES = {stage.name: stage for stage in _DECLARED}


def leading_to(names: Iterable[str]) -> list[Stage]:
    """These stages and all that they rest on, each after its inputs."""
    needed = set(names)
    for stage in reversed(_DECLARED):
        if stage.name in needed:
            needed.update(stage.inputs)
    return [stage for stage in _DECLARED if stage.name in needed]

"""Every stage, in an order in which they can be built. Adding one here adds its asset."""

from collections.abc import Iterable

from conv_assets.audiences.overrides import check_overrides
from conv_assets.project import Scope, Stage
from conv_assets.roster import read_roster
from conv_assets.stages.audience import audience
from conv_assets.stages.audience_overlap import audience_overlap
from conv_assets.stages.campaign_roster import campaign_roster
from conv_assets.stages.campaign_vectors import campaign_vectors
from conv_assets.stages.conversion_delays import conversion_delays
from conv_assets.stages.evaluation import evaluation
from conv_assets.stages.evidence import evidence
from conv_assets.stages.experiments import experiments
from conv_assets.stages.forecast import forecast
from conv_assets.stages.held_out import held_out
from conv_assets.stages.holdout import holdout
from conv_assets.stages.id_churn import id_churn
from conv_assets.stages.incrementality import incrementality
from conv_assets.stages.input_tables import activity, ad_events, campaigns, creatives, identities, users
from conv_assets.stages.labelled_impressions import labelled_impressions
from conv_assets.stages.landing_pages import landing_pages
from conv_assets.stages.models import MODEL_STAGES
from conv_assets.stages.opt_outs import opt_outs
from conv_assets.stages.people import people
from conv_assets.stages.pooled_fit import pooled_fit
from conv_assets.stages.reasons import reasons
from conv_assets.stages.report import report
from conv_assets.stages.response_evaluation import response_evaluation
from conv_assets.stages.response_models import click_model, conversion_model
from conv_assets.stages.seed_set import seed_set
from conv_assets.stages.uplift_model import uplift_model
from conv_assets.stages.user_profiles import user_profiles
from conv_assets.stages.user_signals import user_signals

_DECLARED: list[Stage] = [
    users,
    identities,
    campaigns,
    activity,
    ad_events,
    creatives,
    opt_outs,
    campaign_roster,
    people,
    experiments,
    landing_pages,
    campaign_vectors,
    user_profiles,
    conversion_delays,
    seed_set,
    pooled_fit,
    *MODEL_STAGES,
    forecast,
    evaluation,
    evidence,
    held_out,
    uplift_model,
    audience,
    holdout,
    audience_overlap,
    reasons,
    labelled_impressions,
    id_churn,
    click_model,
    conversion_model,
    user_signals,
    response_evaluation,
    incrementality,
    report,
]
STAGES = {stage.name: stage for stage in _DECLARED}


def leading_to(names: Iterable[str]) -> list[Stage]:
    """Return the named stages and all that they depend on, each after its inputs."""
    needed = set(names)
    for stage in reversed(_DECLARED):
        if stage.name in needed:
            needed.update(stage.inputs)
    return [stage for stage in _DECLARED if stage.name in needed]


def check_audience_settings(scope: Scope) -> None:
    """Raise `InputError` if an active campaign's audience settings are faulty."""
    check_overrides(scope, read_roster(scope).active)


URGENT = frozenset(stage.name for stage in leading_to([opt_outs.name]))
"""The stages that the withdrawal of opt-outs waits for. They run first, so that nothing else can hold it up."""
EARLY_CHECKS = {campaign_roster.name: check_audience_settings}
"""What a run for service checks as soon as a stage is built, so that a mistake does not surface after training."""

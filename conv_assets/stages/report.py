"""The stage that builds `report`."""

from functools import partial

from conv_assets.audiences.track_record import track_record_version
from conv_assets.evaluation.checks import CHECKS
from conv_assets.project.inputs import PerCampaign, Table
from conv_assets.project.stage import StageScope, stage
from conv_assets.project.store import Artifact
from conv_assets.report.build import ReportFacts, write_report
from conv_assets.roster import Roster


@stage(
    group="results",
    settings=["seeds.repeat", "seeds.share_data"],
    table="output/recommendations.csv",
    facts=ReportFacts,
    published=True,
)
def report(
    scope: StageScope,
    evidence: PerCampaign,
    audience: PerCampaign,
    reasons: PerCampaign,
    landing_pages: Table,
    campaign_roster: Roster,
    audience_overlap: Table,
    incrementality: Table,
    click_model: Table,
    conversion_model: Table,
    response_evaluation: Table,
    id_churn: Table,
) -> Artifact:
    """`report.html` and the tables behind it, for all active campaigns, with whatever is stored for each."""
    write = partial(write_report, scope, campaign_roster, landing_pages)
    params = [scope.example(), CHECKS.code_versions(), track_record_version(scope, campaign_roster.as_of)]
    return scope.build(write, over=campaign_roster.active, params=params)

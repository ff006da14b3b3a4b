"""The papers' study. It has no upstream asset, because it must not move what the audiences were built on."""

import dagster as dg
from pydantic import Field

from conv_assets.defs.inputs import parse_day
from conv_assets.defs.resources import OpenProject
from conv_assets.report.study import sections
from conv_assets.report.ui import markdown_images, markdown_table
from conv_assets.study import DRAWS, PAGE, run_study, study_folder


class StudyConfig(dg.Config):
    preset: str | None = Field(default=None, description="default or paper, in place of models.preset.")
    draws: int = Field(default=DRAWS, description="How often the training rows are drawn anew.")
    as_of: str | None = Field(default=None, description="Use events before this day, YYYY-MM-DD.")


@dg.asset(group_name="study")
def study_results(config: StudyConfig, project: OpenProject) -> dg.MaterializeResult:
    """One table and chart per experiment of the two papers, on today's input. No audience depends on it."""
    results = run_study(project, config.preset, config.draws, parse_day(config.as_of), project.example())
    shown = {}
    for section in sections(results):
        charts = markdown_images({f"{section.title}, {n}": svg for n, svg in enumerate(section.charts, 1)})
        table = section.why_missing if section.table is None else markdown_table(section.table)
        shown[section.name] = dg.MetadataValue.md(f"{charts}\n\n{table}")
    return dg.MaterializeResult(
        metadata={"page": dg.MetadataValue.path(study_folder(project).url(PAGE)), **shown}
    )


job = dg.define_asset_job(
    "study", [study_results], description="The papers' experiments. It publishes nothing."
)

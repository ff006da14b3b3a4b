"""The study and the backtest. They take minutes and publish nothing, so only their own jobs start them."""

import dagster as dg
from pydantic import Field

from conv_assets import backtest, study
from conv_assets.defs.names import Names
from conv_assets.defs.step import opened, step_job
from conv_assets.project.basics.days import parse_day
from conv_assets.report import backtest as backtest_page
from conv_assets.report.study import sections
from conv_assets.report.ui import markdown_images, markdown_table, markdown_text

STUDY = "study_results"
BACKTEST = "backtest_results"


class StudyConfig(dg.Config):
    """The run config of the job `study`."""

    preset: str | None = Field(default=None, description="default or paper, in place of models.preset.")
    draws: int = Field(default=study.DRAWS, description="How often the training rows are drawn anew.")
    as_of: str | None = Field(default=None, description="Use events before this day, YYYY-MM-DD.")


class BacktestConfig(dg.Config):
    """The run config of the job `backtest`."""

    rounds: int = Field(default=backtest.ROUNDS, description="How many earlier as-of days to replay.")
    as_of: list[str] = Field(
        default=[], description="The days to replay, YYYY-MM-DD. Default: the latest possible."
    )


def _study(names: Names) -> dg.JobDefinition:
    @step_job(names, "study", STUDY)
    def job(context: dg.OpExecutionContext, config: StudyConfig) -> None:
        """One table and chart per experiment of the two papers, on today's input."""
        with opened(context, names) as project:
            results = study.run_study(
                project, config.preset, config.draws, parse_day(config.as_of), project.example()
            )
        metadata: dict = {"page": dg.MetadataValue.path(study.study_folder(project).url(study.PAGE))}
        for section in sections(results):
            charts = markdown_images(
                {f"{section.title}, {number}": svg for number, svg in enumerate(section.charts, 1)}
            )
            table = section.why_missing if section.table is None else markdown_table(section.table)
            verdicts = "\n".join(
                f"- {markdown_text(f'{judgement.verdict}: {judgement.claim} {judgement.here}')}"
                for judgement in section.judgements
            )
            metadata[section.name] = dg.MetadataValue.md(f"{verdicts}\n\n{charts}\n\n{table}")
        context.log_event(dg.AssetMaterialization(names.key(STUDY), metadata=metadata))

    return job


def _backtest(names: Names) -> dg.JobDefinition:
    @step_job(names, "backtest", BACKTEST)
    def job(context: dg.OpExecutionContext, config: BacktestConfig) -> None:
        """One row per earlier as-of day, campaign and model or rule: what was reported, and what was delivered."""
        with opened(context, names) as project:
            days = [day for day in map(parse_day, config.as_of) if day]
            rows = backtest.run_backtest(project, config.rounds, days, project.example())
        metadata = {
            "page": dg.MetadataValue.path(backtest.backtest_folder(project).url(backtest.PAGE)),
            "conclusion": dg.MetadataValue.text(" ".join(backtest_page.conclusion(rows))),
            "summary": dg.MetadataValue.md(markdown_table(backtest_page.summary(rows))),
            "charts": dg.MetadataValue.md(markdown_images(backtest_page.charts(rows))),
        }
        context.log_event(dg.AssetMaterialization(names.key(BACKTEST), metadata=metadata))

    return job


def experiments(names: Names) -> dg.Definitions:
    """Return the jobs `study` and `backtest`, and the assets that show their results."""
    jobs = {STUDY: _study(names), BACKTEST: _backtest(names)}
    specs = [
        dg.AssetSpec(
            names.key(asset),
            description=f"{job.description} Launch the job `{job.name}` for it. No audience depends on it.",
            group_name=names.of("study"),
        )
        for asset, job in jobs.items()
    ]
    return dg.Definitions(assets=specs, jobs=jobs.values())

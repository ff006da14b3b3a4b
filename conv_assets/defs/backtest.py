"""The backtest: a job and no asset, so that materializing everything does not start it."""

import dagster as dg
from pydantic import Field

from conv_assets.backtest import PAGE, ROUNDS, backtest_folder, run_backtest
from conv_assets.defs.inputs import parse_day
from conv_assets.defs.resources import OpenProject
from conv_assets.report.backtest import charts, summary
from conv_assets.report.ui import markdown_images, markdown_table


class BacktestConfig(dg.Config):
    rounds: int = Field(default=ROUNDS, description="How many earlier as-of days to replay.")
    as_of: list[str] = Field(
        default=[], description="The days to replay, YYYY-MM-DD. Default: the latest possible."
    )


@dg.op
def backtest_results(context: dg.OpExecutionContext, config: BacktestConfig, project: OpenProject) -> None:
    """One row per earlier as-of day, campaign and model or rule: what was reported, and what was delivered."""
    days = [day for day in map(parse_day, config.as_of) if day]
    rows = run_backtest(project, config.rounds, days, project.example())
    shown = {
        "page": dg.MetadataValue.path(backtest_folder(project).url(PAGE)),
        "summary": dg.MetadataValue.md(markdown_table(summary(rows))),
        "charts": dg.MetadataValue.md(markdown_images(charts(rows))),
    }
    context.add_output_metadata(shown)


@dg.job(
    description="Replays earlier as-of days, and sets what was reported beside what followed. It publishes nothing."
)
def backtest() -> None:
    backtest_results()

"""Everything that Dagster loads."""

import dagster as dg

from conv_assets.defs import (
    backtest,
    destinations,
    inputs,
    jobs,
    modelling,
    publishing,
    resources,
    results,
    study,
)

defs = dg.Definitions(
    assets=dg.load_assets_from_modules([inputs, modelling, results, publishing, destinations, study]),
    asset_checks=[inputs.input_checks],
    jobs=[
        jobs.retrain,
        jobs.backfill_campaigns,
        jobs.follow_input,
        destinations.job,
        study.job,
        backtest.backtest,
    ],
    schedules=[jobs.weekly_retraining],
    sensors=[jobs.register_campaigns, destinations.deliver_changes],
    resources={"project": resources.project, "shared_project": resources.shared_project},
    # Steps share one process: the engine spreads the work inside each.
    executor=dg.in_process_executor,
)

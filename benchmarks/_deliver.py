"""`python _deliver.py DIR DAY`: trains as of that day, and saves the scores and what was reported of each campaign.

It also runs on release 0.2.0, whose forecasts have no intervals.
"""

import sys
from datetime import date
from pathlib import Path

import pandas as pd

from conv_assets.audiences import write_scores
from conv_assets.project import Project
from conv_assets.stages import train

if __name__ == "__main__":
    data = Path(sys.argv[1])
    project = Project.open(data)
    campaigns = train(project, date.fromisoformat(sys.argv[2]))
    write_scores(project, data / "scores.parquet")
    evaluations = [project.store.get(f"evaluation/{campaign.key}") for campaign in campaigns]
    rows = pd.concat(evaluation.folder.read_frame("rows.parquet") for evaluation in evaluations)
    errors = [evaluation.meta.get("forecast_error") for evaluation in evaluations]
    rows.query("served").assign(forecast_error=errors).to_parquet(data / "reported.parquet")

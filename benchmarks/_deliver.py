"""`python _deliver.py DIR DAY`: trains as of that day, and saves the scores and AUCs."""

import sys
from datetime import date
from pathlib import Path

import pandas as pd

from conv_assets.audiences import write_scores
from conv_assets.project import Project
from conv_assets.stages import train

if __name__ == "__main__":
    project = Project.open(data := Path(sys.argv[1]))
    campaigns = train(project, date.fromisoformat(sys.argv[2]))
    write_scores(project, data / "scores.parquet")
    rows = [
        project.store.get(f"evaluation/{each.key}").folder.read_frame("rows.parquet") for each in campaigns
    ]
    pd.concat(rows).query("served").to_parquet(data / "reported.parquet")

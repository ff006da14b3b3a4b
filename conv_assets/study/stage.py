"""Runs the study and writes `DIR/study/`."""

from datetime import date

import pandas as pd

from conv_assets import response
from conv_assets.project import Project
from conv_assets.project.basics.days import day_date
from conv_assets.project.basics.errors import InputError
from conv_assets.project.basics.progress import log
from conv_assets.project.store import Folder
from conv_assets.project.store.spreadsheet import write_csv
from conv_assets.report.study import TOPICS, render_study
from conv_assets.roster import read_roster
from conv_assets.study.experiments import audience_tables
from conv_assets.study.workspace import with_preset, workspace

PAGE = "study.html"
DRAWS, MOST_DRAWS = 3, 100


def study_folder(project: Project) -> Folder:
    return Folder.at(str(project.data / "study"))


def read_results(project: Project) -> dict[str, pd.DataFrame]:
    """The last study's tables, by name."""
    folder, results = study_folder(project), {}
    for name in (name for name in TOPICS if folder.exists(f"{name}.csv")):
        with folder.open(f"{name}.csv") as file:
            texts = dict.fromkeys(("campaign_id", "name", "x"), str)
            results[name] = pd.read_csv(file, dtype=texts, keep_default_na=False, na_values=[""])
    return results


def run_study(
    project: Project,
    preset: str | None = None,
    draws: int = DRAWS,
    as_of: date | None = None,
    label: str | None = None,
) -> dict[str, pd.DataFrame]:
    """Returns the tables by name. It reads today's input, and leaves store and output as they were."""
    if not 2 <= draws <= MOST_DRAWS:
        raise InputError(f"The study takes from 2 to {MOST_DRAWS} draws, not {draws}.")
    log.info("Building the seed sets and the click model")
    with workspace(with_preset(project, preset) if preset else project, as_of) as work:
        results = audience_tables(work, draws) | response.study(work, draws)
        last_day = day_date(read_roster(work).as_of - 1)
    page = render_study(
        results, last_day=last_day, preset=work.settings.models.preset, draws=draws, label=label
    )
    folder = study_folder(project)
    for name in TOPICS:
        if name in results:
            write_csv(folder, f"{name}.csv", results[name])
        else:
            (folder / f"{name}.csv").remove()
    folder.replace_bytes(PAGE, page.encode())
    return results

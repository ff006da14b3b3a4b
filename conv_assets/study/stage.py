"""Running the study, and its files in `DIR/study/`."""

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
DRAWS = 3
MOST_DRAWS = 100


def study_folder(project: Project) -> Folder:
    """Return the folder that holds the study's tables and page."""
    return Folder.at(str(project.data / "study"))


def read_results(project: Project) -> dict[str, pd.DataFrame]:
    """Read the last study's tables, by name."""
    folder = study_folder(project)
    results = {}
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
    """Run the study on today's input and write `DIR/study/`. The store and the output stay as they were.

    Args:
        project: The project to study.
        preset: A value for `models.preset`, in place of that in `settings.toml`.
        draws: How often each fit is repeated on another sample of the training rows, from 2 to 100.
        as_of: Only the events before this day are used. None is all of them.
        label: The description of example data, for the page.

    Returns:
        The tables by name.
    """
    if not 2 <= draws <= MOST_DRAWS:
        raise InputError(f"The study takes from 2 to {MOST_DRAWS} draws, not {draws}.")
    log.info("Building the seed sets and the click model")
    with workspace(with_preset(project, preset) if preset else project, as_of) as work:
        roster = read_roster(work)
        click_model = work.store.get("click_model")
        labelled = work.store.get("labelled_impressions")
        results = audience_tables(work, draws) | response.study(
            click_model, labelled, roster, work.engine, draws
        )
        last_day = day_date(roster.as_of - 1)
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

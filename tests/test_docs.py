"""Every Python example in the manual runs, and every link in it leads somewhere."""

import gc
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.defs.runs import command

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S), 1)
}


def fit_gives_the_scores_of_a_data_folder_and_leaves_nothing_behind(names):
    result, best = names.pop("result"), names["best"]
    assert (best["user_id"].astype(int) % 2 == 0).all()
    assert list(best["rank"]) == list(range(1, len(best) + 1))
    assert result.evaluation().set_index("served").at[True, "auc"] > 0.7

    Path("shop/input").mkdir(parents=True)
    names["orders"].to_csv("shop/input/activity.csv", index=False)
    names["products"].to_csv("shop/input/campaigns.csv", index=False)
    Path("shop/settings.toml").write_text("[seeds]\nhorizon_days = 14")
    assert (
        command("run", "--data", "shop") == command("score", "--data", "shop", "--out", "scores.parquet") == 0
    )
    pd.testing.assert_frame_equal(result.scores(), pd.read_parquet("scores.parquet"))
    folder = result.project.data
    del result
    gc.collect()
    assert not folder.exists()


def the_estimator_finds_what_was_planted(names):
    assert names["aucs"].mean() > 0.7


def the_stages_results_are_read(names):
    assert names["examples"]["label"].any() and names["checks"].keys() == {
        each.key for each in names["campaigns"]
    }


OUTCOMES = {
    "python-1": fit_gives_the_scores_of_a_data_folder_and_leaves_nothing_behind,
    "python-2": the_estimator_finds_what_was_planted,
    "python-3": the_stages_results_are_read,
}


@pytest.mark.parametrize("name", EXAMPLES | OUTCOMES)
def test_an_example_runs(name, published_folder, tmp_path, monkeypatch):
    """Its working folder has the tiny simulation in `data/`, published."""
    monkeypatch.chdir(tmp_path)
    if '"data"' in EXAMPLES[name]:
        shutil.copytree(published_folder, "data")
    exec(compile(EXAMPLES[name], name, "exec"), names := {"__name__": "example"})
    if name in OUTCOMES:
        OUTCOMES[name](names)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    targets = [(page.parent / file if file else page, anchor) for file, anchor in links]
    assert [
        (path.name, anchor)
        for path, anchor in targets
        if not path.exists() or (anchor and anchor not in anchors(path))
    ] == []

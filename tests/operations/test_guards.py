import shutil
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from conv_assets.features.profiles import Profiles
from conv_assets.ingest import read_table
from conv_assets.maths.ranking import Pairs
from conv_assets.project import Project, tables
from conv_assets.project.basics.days import day_number
from conv_assets.project.basics.errors import InputError
from conv_assets.publishing import Blocked, Candidate, History, feed, publish, roll_back
from conv_assets.publishing.comparison import AucComparison, remap_columns, significant_drops
from conv_assets.seeds.seed_set import SeedSet
from conv_assets.training.pooled import Pooled
from conv_assets.training.scoring import Model
from tests.operations.helpers import KEY, build_results, members, opt_out, shown, with_settings

MONDAY = day_number(date(2025, 3, 3))


def feed_verdicts(project, as_of=MONDAY):
    for name in ("activity", "ad_events", "opt_outs", "users"):
        read_table(project, name)
    now, served = feed.describe_feed(project, as_of), History.read(project).in_service
    return feed.judge_age(project, now, as_of, served, None), feed.judge_volume(project, now, as_of, served)


def edit(project, log, weeks, change):
    for path in sorted((project.data / "input" / log).iterdir())[weeks]:
        change(pd.read_parquet(path)).to_parquet(path)


def test_an_ordinary_week_passes_on_real_comparisons(ready):
    verdicts = Candidate.review(ready, scheduled_for=date(2025, 3, 3)).verdicts
    assert all(verdict.passed for verdict in verdicts.values())
    assert "rows since 2025-02-24" in verdicts["models_hold_up"].message
    assert "rows that both runs hold" in verdicts["models_hold_up"].message


def test_a_stale_feed_blocks_a_scheduled_run_but_not_opt_outs(ready, first_week, second_week):
    before = members(ready.data)
    opt_out(ready, before[:1])
    with pytest.raises(Blocked, match="ad_events ends on 2025-03-02, 7 days short of 2025-03-10"):
        publish(ready, scheduled_for=date(2025, 3, 10))
    assert members(ready.data) == before[1:]
    assert shown(ready.data)["report.html"] == shown(first_week)["report.html"]
    publish(ready, scheduled_for=date(2025, 3, 10), force=True)
    assert members(ready.data) == [user for user in members(second_week) if user != before[0]]
    assert History.read(ready).in_service.facts["overridden"] == ["feed_is_fresh"]


def test_one_log_falling_behind_is_stale_unless_it_always_was(ready):
    max((ready.data / "input/activity").iterdir()).unlink()
    age, _ = feed_verdicts(ready)
    assert not age.passed
    assert "activity ends on 2025-02-23" in age.message
    assert "ad_events" not in age.message
    now, served = feed.describe_feed(ready, MONDAY), History.read(ready).in_service
    assert feed.judge_age(
        ready, now, MONDAY, replace(served, facts={"as_of": MONDAY, "feed": now}), None
    ).passed


def test_an_earlier_as_of_day_is_stale_but_has_not_shrunk(published):
    for days in (1, 7, 20):
        assert [verdict.passed for verdict in feed_verdicts(published, MONDAY - days)] == [False, True]


@pytest.mark.parametrize(
    ("log", "weeks", "change", "finding"),
    [
        ("activity", slice(-1, None), lambda rows: rows[::5], r"activity has [\d,]+ rows in the last week"),
        ("activity", slice(-1), lambda rows: rows[::5], r"activity has .* in the 21 days before 2025-02-24"),
        ("ad_events", slice(-1, None), lambda rows: rows[rows["event"] != "conversion"], "conversions has 0"),
    ],
)
def test_a_shrunken_log_is_named(ready, log, weeks, change, finding):
    edit(ready, log, weeks, change)
    _, volume = feed_verdicts(ready)
    assert not volume.passed
    assert pd.Series([volume.message]).str.contains(finding).all()


def test_user_ids_that_no_longer_match_are_named(ready):
    edit(ready, "ad_events", slice(-1, None), lambda rows: rows.assign(user_id=rows["user_id"] + "x"))
    assert "as if the user ids had changed" in feed_verdicts(ready)[1].message


def test_a_vanished_opt_out_list_is_named(ready):
    (ready.data / "input/opt_outs.parquet").unlink()
    assert "opt_outs has no file" in feed_verdicts(ready)[1].message


@pytest.mark.parametrize(
    ("newer", "column", "rows"),
    [
        (True, "score", "rows since 2025-02-24"),
        (False, "score", "rows that both runs hold"),
        (False, "final", "rows that the new model learned from"),
    ],
)
def test_a_model_that_ranks_converters_last_is_refused(ready, first_week, newer, column, rows):
    for name, artifact in Candidate.review(ready).artifacts.items():
        if name.startswith("held_out/"):
            scores = artifact.folder.read_frame(tables.ROWS)
            seed_set = SeedSet.open(ready, name.removeprefix("held_out/"))
            split = seed_set.split.take(seed_set.split.has_unseen_score)
            scores.loc[split.labels & ((split.days >= MONDAY - 7) == newer), column] -= 10
            artifact.folder.write_table(tables.ROWS, scores)
    with pytest.raises(Blocked, match=f"clearly worse than those of run 1: all campaigns on {rows}"):
        publish(ready)
    assert shown(ready.data) == shown(first_week)


def test_the_old_model_scores_new_rows_as_it_would_have_itself(ready, first_week):
    old, seed_set = Project.open(first_week), SeedSet.open(ready, KEY)
    pooled, examples = Pooled.open(old), seed_set.examples()
    rows = (examples["day"] == MONDAY - 7).to_numpy()
    columns = pd.Index(pooled.space.features["feature"]).get_indexer(Profiles.open(ready).features["feature"])
    mapped = remap_columns(seed_set.snapshot().take(rows), columns, len(pooled.space.features))
    own = Profiles.open(old).at(examples["user_id"][rows].to_numpy(), MONDAY - 7)
    model = Model.calibrated(old, pooled, KEY)
    assert rows.sum() > 10
    assert (
        np.corrcoef([model.logits(pooled.space.encoder.encode(each)) for each in (mapped, own)])[0, 1] > 0.99
    )


def test_features_are_matched_to_the_old_columns(published):
    snapshot = SeedSet.open(published, KEY).snapshot().take(slice(50))
    width = snapshot.counts.shape[1]
    columns = np.random.default_rng(0).permutation(width) - 100
    moved = remap_columns(snapshot, np.maximum(columns, -1), width - 100)
    source = np.argsort(columns)[100:]
    assert np.array_equal(moved.counts.toarray(), snapshot.counts.toarray()[:, source])
    for each in (snapshot, moved):
        each.counts.data = each.ages
    assert np.array_equal(moved.counts.toarray(), snapshot.counts.toarray()[:, source])


def views(random, converters, old, new):
    """Labels and two noisy views of the users, in which converters stand out by `old` and `new` deviations."""
    labels = np.arange(converters + 300) < converters
    return labels, *(strength * labels + random.normal(size=len(labels)) for strength in (old, new))


def comparison(labels, old, new):
    return AucComparison.of(Pairs(labels, np.zeros(len(labels))), old, new)


def test_chance_does_not_block_a_thousand_campaigns_and_one_real_loss_does():
    random = np.random.default_rng(0)
    comparisons = {str(k): comparison(*views(random, random.integers(10, 80), 1, 1)) for k in range(1000)}
    assert sum(each.old - each.new > 0.05 for each in comparisons.values()) > 100
    errors = [(each.old - each.new) / each.variance**0.5 for each in comparisons.values()]
    assert np.std(errors) == pytest.approx(1, abs=0.1)
    labels, *scores = views(random, 150, 1, 0)
    comparisons["broken"], aucs = (
        comparison(labels, *scores),
        [roc_auc_score(labels, each) for each in scores],
    )
    assert [comparisons["broken"].old, comparisons["broken"].new] == pytest.approx(aucs)
    assert list(significant_drops(comparisons, 0.02)) == ["broken"]


def test_an_error_in_the_input_blocks_even_the_first_run(ready):
    for folder in ("store/history", "output"):
        shutil.rmtree(ready.data / folder)
    edit(ready, "activity", slice(None), lambda rows: rows.assign(user_id="web-" + rows["user_id"]))
    read_table(ready, "activity")
    with pytest.raises(Blocked, match=r"fails `conv-assets check`.* have any activity"):
        publish(ready)
    assert not (ready.data / "output").exists()


def test_runs_forced_for_earlier_days_never_push_out_the_newest_week(published):
    history = History.read(published)
    newest = history.in_service
    for number in range(3, 9):
        earlier = replace(newest, number=number, facts={"as_of": MONDAY - 21})
        history = history.serve(earlier).pruned(published.settings.publishing, earlier.as_of)
    assert [run.number for run in history.runs] == [2, 5, 6, 7, 8]


def test_newly_blocked_terms_stop_a_backfill_and_a_rollback(published, second_week):
    project = with_settings(published, 'share = 0.1\n[features]\nblocked_terms = ["tent"]\n')
    build_results(project, [KEY])
    with pytest.raises(Blocked, match=r"features\.blocked_terms changed"):
        publish(project, backfill=[KEY], force=True)
    with pytest.raises(InputError, match="blocked_terms had tent"):
        roll_back(project)
    assert shown(project.data) == shown(second_week)


def test_a_backfill_does_not_pretend_that_a_campaign_stopped_sharing(published):
    with pytest.raises(Blocked, match=f"share_data of {KEY}"):
        publish(with_settings(published, "[seeds]\nshare_data = false\n"), backfill=[KEY], force=True)


def test_an_example_does_not_replace_ones_own_results(published, command):
    (published.data / "example.json").unlink()
    build_results(published)
    publish(published)
    before = shown(published.data), History.read(published)
    (published.data / "input").rename(published.data / "moved")
    assert "your own data" in command(published, "demo", "--size", "tiny", "--seed", "1")
    assert (shown(published.data), History.read(published)) == before
    assert not (published.data / "input").exists()

"""People who said no: by an opt-out, under another id, or by withholding consent."""

import threading
from itertools import permutations

import pandas as pd
import pytest

from conv_assets.audiences.converters import remember_converters
from conv_assets.ingest import read_table
from conv_assets.publishing import Blocked, exclusive, opt_in, publish, roll_back, withdraw_opt_outs
from conv_assets.roster import read_roster
from conv_assets.stages import graph
from tests.operations.helpers import KEY, build_results, members, replace_table, with_settings


def everywhere(project):
    """Every id that a published list names, other than to have it removed."""
    lines = [
        line
        for path in (project.data / "output/audiences").rglob("*.*")
        for line in path.read_text().splitlines()
    ]
    return {line.partition(",")[0] for line in lines if not line.endswith(":-1")}


def converters(*paths):
    events = pd.concat(map(pd.read_parquet, paths))
    return set(events.query("event == 'conversion' and campaign_id == @KEY")["user_id"])


def scored(project, command):
    assert command(project, "score", "--out", project.data / "scores.parquet") == 0
    return set(pd.read_parquet(project.data / "scores.parquet")["user_id"])


def test_an_opt_out_lasts_until_it_is_taken_back(published, command):
    a, b, c = before = members(published.data)[:3]
    replace_table(published, "opt_outs", user_id=before)
    withdraw_opt_outs(published)
    replace_table(published, "opt_outs", user_id=[a])
    build_results(published)
    publish(published, force=True)
    assert everywhere(published).isdisjoint(before)

    assert "still listed" in command(published, "opt-in", a, b)
    assert "on record" in command(published, "opt-in", "nobody")
    assert command(published, "opt-in", b) == 0
    publish(published)
    assert everywhere(published) & {a, b, c} == {b}


def test_an_opt_out_is_in_no_output_under_any_linked_id(published, command):
    by_email, by_chain, by_phone, by_address, later, placeholder, *_ = before = members(published.data)
    rows = [
        ("gone", "Ann.Lee@gmail.com", "0171 555 0100"),
        (by_email, "annlee+shop@gmail.com", "+14155550100"),
        (by_chain, None, "+1 415 555 0100"),
        (by_phone, None, "0171-5550100"),
        (by_address, "bob@shop.example", None),
        *((user, "none@shop.example", None) for user in [placeholder, "too", *map(str, range(60))]),
    ]
    replace_table(published, "users", **pd.DataFrame(rows, columns=["user_id", "email", "phone"]))
    replace_table(published, "opt_outs", user_id=["gone", "too", "Bob@shop.example"])
    withdraw_opt_outs(published)
    assert members(published.data) == before[4:]
    assert scored(published, command) & set(before) == set(before[4:])
    assert "opted out" in command(published, "explain", by_chain)
    assert "shares a contact or a cookie with the opt-out 'gone'" in command(published, "opt-in", by_email)

    # The opt-out's own row is erased, and they sign up again.
    replace_table(published, "users", user_id=[later], email=["annlee@gmail.com"])
    roll_back(published)
    assert everywhere(published).isdisjoint(before[:5])


def test_consent_that_is_withdrawn_leaves_the_audiences_and_outlasts_its_column(published, command):
    no, blank, absent, *_ = before = members(published.data)
    (path,) = (published.data / "input").glob("users.*")
    users = pd.read_parquet(path, filters=[("user_id", "!=", absent)])
    users = users.merge(pd.DataFrame({"user_id": before[3:]}), how="outer")
    consent = users["user_id"].map(lambda user: {no: "no", blank: None}.get(user, "yes"))
    replace_table(published, "users", **users, marketing_consent=consent)
    withdraw_opt_outs(published)
    assert members(published.data) == before[3:]
    assert scored(published, command).isdisjoint(before[:3])
    build_results(published)
    publish(published)
    assert everywhere(published).isdisjoint(before[:3])

    replace_table(published, "users", **users)
    with pytest.raises(Blocked, match="no longer states consent"):
        publish(published)
    roll_back(published, 2)
    assert everywhere(published).isdisjoint({no, blank})


def test_nothing_that_concerns_a_refusal_waits_for_a_run(published, command):
    gone, other, *rest = members(published.data)
    (published.data / "input/opt_outs_today.csv").write_text(f"user_id\n{gone}\n")
    answers = []

    def meanwhile():
        answers.append(gone in scored(published, command))
        answers.extend(command(published, *words) for words in (["explain", other], ["withdraw"]))

    with exclusive(published):
        (thread := threading.Thread(target=meanwhile, daemon=True)).start()
        thread.join(120)
        assert answers == [False, 0, 0]
        assert members(published.data) == [other, *rest]
        publish(published)  # the run had read the list before
    assert gone not in everywhere(published)


def test_the_overlap_follows_a_withdrawal_and_an_opt_in(published, command):
    def counted():
        keys = [path.name for path in (published.data / "output/audiences").iterdir()]
        lists = {key: set(members(published.data, key)) for key in keys}
        pairs = pd.read_csv(published.data / "output/overlap.csv", index_col=[0, 1])
        shared = {(a, b): both for a, b in permutations(keys, 2) if (both := lists[a] & lists[b])}
        assert pairs["users"].to_dict() == {pair: len(both) for pair, both in shared.items()}
        shares = {(a, b): len(both) / len(lists[a]) for (a, b), both in shared.items()}
        assert pairs["share"].to_dict() == pytest.approx(shares, abs=1e-4)
        return shared

    gone = min(max((before := counted()).values(), key=len))
    (path := published.data / "input/opt_outs_today.csv").write_text(f"user_id\n{gone}\n")
    withdraw_opt_outs(published)
    assert counted() != before
    path.unlink()
    assert command(published, "opt-in", gone) == 0
    publish(published)
    assert counted() == before


def test_a_converter_who_opts_out_and_in_again_stays_out_although_the_conversion_has_aged_out(published):
    oldest, *later = sorted((published.data / "input/ad_events").iterdir())
    user = min(converters(oldest) - converters(*later))

    (path := published.data / "input/opt_outs_today.csv").write_text(f"user_id\n{user}\n")
    for serve in (withdraw_opt_outs, publish):
        serve(published)
    for each in (path, oldest):
        each.unlink()
    read_table(published, "ad_events")
    remember_converters(published, 3)
    assert opt_in(published, [user]) == 1
    project = with_settings(published, "share = 1\n")
    graph.campaign_roster(project)
    own, other = graph.audience(project, [read_roster(project).campaigns[key] for key in (KEY, "flights-05")])
    assert [user in set(each.folder.read_frame("rows.parquet")["user_id"]) for each in (own, other)] == [
        False,
        True,
    ]


def test_converters_stay_out_when_their_files_age_out_unless_they_were_corrected(published):
    oldest, *_, newest = files = sorted((published.data / "input/ad_events").iterdir())
    project = with_settings(published, "share = 1\n")
    (audience,) = graph.audience(project, [campaign := read_roster(project).campaigns[KEY]])
    eligible = set(audience.folder.read_frame("rows.parquet")["user_id"])
    assert converters(oldest) - converters(*files[1:])
    mistaken = min(converters(newest) - converters(*files[:-1]))
    oldest.unlink()
    rows = pd.read_parquet(newest)
    rows.loc[(rows["user_id"] == mistaken) & (rows["event"] == "conversion"), "event"] = "click"
    rows.to_parquet(newest)
    read_table(project, "ad_events")
    graph.campaign_roster(project)
    (audience,) = graph.audience(project, [campaign])
    assert set(audience.folder.read_frame("rows.parquet")["user_id"]) == eligible | {mistaken}

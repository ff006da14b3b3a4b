import hashlib

import pandas as pd
import pytest

from conv_assets.audiences.facts import HoldoutFacts
from conv_assets.project.basics.errors import InputError
from conv_assets.stages import graph


def sha(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_the_same_users_are_kept_from_all_campaigns_and_those_who_would_be_listed_are_named(desk, rankings):
    rankings = [each["user_id"].tolist() for each in rankings]
    audiences = desk.build_all(count=100, holdout_share=0.2, control_share=0.25)
    held = set(desk.ids(graph.holdout(desk.project), "holdout.csv"))
    assert len(held & set(rankings[0])) / len(rankings[0]) == pytest.approx(0.2, abs=0.03)
    assert not held & set(desk.read("opt_outs")["user_id"])
    for ranked, audience in zip(rankings, audiences, strict=True):
        members, control, holdout = (
            desk.ids(audience, f"{each}.csv") for each in ("audience", "control", "holdout")
        )
        chosen = ranked[: ranked.index(members[-1]) + 1]
        assert holdout == [user for user in chosen if user in held]
        assert sorted(members + control + holdout) == sorted(chosen)
        assert (len(members), desk.facts(audience).holdout) == (100, len(holdout))

    desk.configure(holdout_share=0.1)
    assert set(desk.ids(graph.holdout(desk.project), "holdout.csv")) < held
    with pytest.raises(InputError, match=r"holdout_share has changed.*for all campaigns"):
        graph.audience(desk.project, desk.campaigns[:1])
    desk.configure()
    assert desk.files(graph.holdout(desk.project)) == {}


def test_exclusion_lists_hold_the_control_users_and_lose_those_who_say_no(desk, groups):
    settings = {"count": 30, "holdout_share": 0.2, "control_share": 0.2}
    (twin, member), (control, leaver), (held, gone) = (
        groups[each][:2] for each in ("audience", "control", "holdout")
    )
    unlisted = min(set(groups["all held out"]) - set(groups["holdout"]))
    emails = {user: f"{user}@shop.example" for user in (member, control, leaver, held, gone, unlisted)}
    desk.replace(
        "users", pd.DataFrame([*emails.items(), (twin, emails[unlisted])], columns=["user_id", "email"])
    )
    audience, holdout = desk.build(**settings, destinations=["google", "xandr"]), graph.holdout(desk.project)

    def reached(artifact, name):
        return {user for user, email in emails.items() if sha(email.lower()) in desk.files(artifact)[name]}

    assert reached(audience, "google.csv") == {member}
    assert reached(audience, "exclude_google.csv") == {control, leaver}
    assert reached(holdout, "exclude_google.csv") == {held, gone, unlisted}
    assert f"{control},{desk.key}-control:20160" in desk.files(audience)["exclude_xandr.txt"].split()
    assert f"{held},all-holdout:20160" in desk.files(holdout)["exclude_xandr.txt"].split()

    amended, fewer = (desk.withdraw(each, [leaver, gone]) for each in (audience, holdout))
    assert reached(amended, "exclude_google.csv") == {control}
    assert reached(fewer, "exclude_google.csv") == {held, unlisted}
    lines = [line for each in (amended, fewer) for text in desk.files(each).values() for line in text.split()]
    named = [line for line in lines if line.partition(",")[0] in (leaver, gone)]
    assert named == [f"{leaver},{desk.key}-control:-1", f"{gone},all-holdout:-1"]
    assert HoldoutFacts.of(fewer).rows == HoldoutFacts.of(holdout).rows - 1

"""The makers' clients against the stand-ins. A person is a number, with an email and, if even, a phone."""

import hashlib
import json
import logging
import random
import shutil
import sys

import pytest
import requests

from conv_assets.publishing import destinations
from tests.destinations.platforms import settings_for
from tests.destinations.stand_ins import REFRESH_TOKEN, TOKEN, Meta

BOOTS, TENTS = "conv-assets boots", "conv-assets tents"


def sha(text):
    return hashlib.sha256(text.encode()).hexdigest()


def line(person):
    return (
        person if isinstance(person, tuple) else (sha(f"{person}@"), "" if person % 2 else sha(f"+{person}"))
    )


def contacts(people):
    return {contact for person in people for contact in line(person)} - {""}


def publish(office, **audiences):
    files = {}
    for key, people in audiences.items():
        for name, header, end in (("google", "Email,Phone", ""), ("meta", "email,phone,madid", ",")):
            lines = [header, *(",".join(line(person)) + end for person in people)]
            files[f"audiences/{key}/{name}.csv"] = "\n".join(lines).encode()
    office.publish(files)


def uploads(server):
    return [given for _, path, given, _ in server.requests if server.upload_path in path]


def left_of(server, name):
    """What remains of a list that is no longer wanted: Google's is emptied, and Meta's deleted."""
    return {} if isinstance(server, Meta) else {name: set()}


class Killed(BaseException):
    pass


@pytest.fixture
def both(platforms, office, monkeypatch):
    """Both platforms, taking three lines a request."""
    monkeypatch.setattr("conv_assets.publishing.destinations.listing.BATCH_LINES", 3)
    for name, server in platforms.items():
        monkeypatch.setattr(sys.modules[f"conv_assets.publishing.destinations.{name}"], "BATCH_LINES", 3)
        server.batch, office.configured[name] = 3, settings_for(server)
    return platforms


@pytest.fixture
def only(both, office):
    def choose(name, **settings):
        office.configured = {name: settings_for(both[name], **settings)}
        return both[name]

    return choose


@pytest.fixture(params=["google", "meta"])
def server(request, only):
    return only(request.param)


def test_lists_follow_new_weeks_rollbacks_and_ended_campaigns(server, office):
    for audiences in (
        {"boots": range(8), "tents": range(5, 9), "hats": []},
        {"boots": range(4, 11), "tents": range(5, 9)},
        {"boots": range(8)},
        {"boots": [], "tents": [1]},
    ):
        publish(office, **audiences)
        assert destinations.outstanding(office.project)
        assert set(office.deliver()) == {"delivered"}
        tents = {TENTS: contacts(audiences["tents"])} if "tents" in audiences else left_of(server, TENTS)
        assert server.contents() == {BOOTS: contacts(audiences["boots"])} | tents
    assert "emptied" in office.said
    assert not [
        path for path in office.data.rglob("lines.parquet") if sha("7@").encode() in path.read_bytes()
    ]

    server.requests.clear()
    assert (office.deliver(), server.requests) == (["delivered"] * 2, [])
    assert destinations.outstanding(office.project) is None


def test_real_batches_are_as_large_as_is_allowed(platforms, office):
    office.configured = {name: settings_for(server) for name, server in platforms.items()}
    publish(office, boots=range(1, 20_002, 2))
    assert office.deliver() == ["delivered"] * 2
    for server in platforms.values():
        assert (server.contents(), len(uploads(server))) == ({BOOTS: contacts(range(1, 20_002, 2))}, 2)
    assert "10,001 lines processed; match rate 61 to 70" in office.said


@pytest.mark.parametrize("fault", [429, 500, "hang up"])
def test_every_request_fails_the_first_time(server, office, fault):
    seen = set()

    def faults(number, path):
        method, _, given, _ = server.requests[-1]
        request = (method, path, str([value for name, value in given.items() if name != "session"]))
        is_new = request not in seen and path != "/token"
        seen.add(request)
        return is_new and (fault if fault == "hang up" else server.refusal(fault))

    server.faults, server.delay = faults, 60
    for people in (range(8), range(4, 11)):
        publish(office, boots=people)
        assert (office.deliver(), server.contents()) == (["delivered"], {BOOTS: contacts(people)})


@pytest.mark.parametrize("then", ["the same", "an opt-out"])
def test_a_kill_after_any_request(server, office, monkeypatch, then):
    """The request takes effect, and the process ends before it has noted the answer."""
    send, left = requests.Session.send, [0]

    def dying(*args, **options):
        reply, left[0] = send(*args, **options), left[0] - 1
        if left[0] == 0:
            raise Killed
        return reply

    monkeypatch.setattr("requests.Session.send", dying)
    server.delay, people = 20, range(5) if then == "the same" else [0, 2, 3, 4]
    for last_request in range(1, 100):
        server.lists.clear()
        shutil.rmtree(office.data, ignore_errors=True)
        publish(office, boots=range(5))
        left[0] = last_request
        try:
            office.deliver()
            break
        except Killed:
            publish(office, boots=people)
            assert office.deliver() == ["delivered"]
            server.clock.sleep(10_000)
            assert server.contents() == {BOOTS: contacts(people)}, last_request
    assert 5 < last_request < 99


@pytest.mark.parametrize("seed", [0])
def test_after_any_history_one_calm_delivery_ends_with_the_right_members(server, office, seed):
    draw = random.Random(seed)
    faults = [server.refusal(429), server.refusal(500), server.refusal(403), "hang up", *[None] * 12]
    server.faults = lambda number, path: path != "/token" and draw.choice(faults)
    for _ in range(8):
        people = draw.sample(range(12), draw.randrange(9))
        publish(office, boots=people)
        server.drops = draw.choice([0, 0, 1])
        office.deliver(wait_minutes=draw.choice([0, 0, 20, 50]))
        server.clock.sleep(draw.choice([0, 1000, 10_000]))
    server.faults, server.drops = lambda number, path: None, 0
    assert office.deliver() == ["delivered"]
    server.clock.sleep(10_000)
    assert server.contents().get(BOOTS, set()) == contacts(people)


def test_a_request_that_google_loses_is_sent_again(only, office):
    server = only("google")
    publish(office, boots=range(3))
    office.deliver(wait_minutes=0)
    server.jobs.clear()
    assert (office.deliver(), len(uploads(server))) == (["waiting"], 1)
    server.clock.sleep(2 * 86_400)
    assert (office.deliver(), server.contents()) == (["delivered"], {BOOTS: contacts(range(3))})


def test_a_partial_failure_is_sent_again_but_not_for_ever(server, office):
    publish(office, boots=range(5))
    server.drops = 2
    assert office.deliver() == ["delivered"]
    assert server.contents() == {BOOTS: contacts(range(5))}

    publish(office, boots=range(2, 7))
    server.drops = 1000
    assert office.deliver() == ["failed"]
    server.drops = 0
    assert office.deliver() == ["delivered"]
    assert server.contents() == {BOOTS: contacts(range(2, 7))}


def test_an_opt_out_while_the_platform_is_still_processing(server, office):
    publish(office, boots=range(6))
    assert office.deliver(wait_minutes=0) == ["waiting"]
    assert destinations.outstanding(office.project)
    publish(office, boots=range(1, 6))
    assert office.deliver() == ["delivered"]
    assert server.contents() == {BOOTS: contacts(range(1, 6))}


def test_leavers_go_even_if_nobody_waits_for_a_verdict(server, office):
    for people in (range(6), range(2, 8), range(3, 9)):
        publish(office, boots=people)
        assert office.deliver(wait_minutes=0) == ["waiting"]
        server.clock.sleep(7 * 86_400)
        assert server.contents() == {BOOTS: contacts(people)}


def test_what_is_published_during_the_wait_takes_over(server, office):
    publish(office, boots=range(4))
    server.faults = lambda number, path: publish(office, boots=range(1, 4)) if number == 7 else None
    assert office.deliver() == ["delivered"]
    assert server.contents() == {BOOTS: contacts(range(1, 4))}


@pytest.mark.parametrize("lost", ["upload.json", "lines.parquet", "everything", "the list"])
def test_what_is_lost_leaves_one_list_with_the_right_members(server, office, lost):
    for number in range(3):
        server.add_list(server.account, f"theirs {number}")
    publish(office, boots=range(5))
    office.deliver(wait_minutes=0)
    server.clock.sleep(10_000)
    for path in office.data.rglob(lost):
        path.write_bytes(b"")
    if lost == "everything":
        shutil.rmtree(office.data / "store")
    if lost == "the list":
        server.lists.popitem()
    publish(office, boots=range(2, 7))
    assert office.deliver() == ["delivered"]
    assert (len(server.lists), server.contents()[BOOTS]) == (4, contacts(range(2, 7)))


def test_damage_never_empties_a_list(server, office):
    publish(office, boots=range(5))
    server.faults = lambda number, path: server.refusal(500) if server.upload_path in path else None
    assert office.deliver() == ["failed"]
    server.faults = lambda number, path: None
    next(office.data.rglob("lines.parquet")).write_bytes(b"")
    assert office.deliver() == ["delivered"]

    publish(office, boots=range(3))
    for path in office.data.glob("run-2/output/audiences/boots/*"):
        path.write_text(path.read_text().partition("\n")[0])
    assert (office.deliver(), server.contents()) == (["failed"], {BOOTS: contacts(range(5))})
    assert "damaged" in office.said


def test_a_list_of_the_users_own_is_left_alone_and_a_renamed_one_is_followed(server, office):
    own = server.add_list(server.account, BOOTS, "VIPs", contacts([99]))
    publish(office, boots=[1], tents=[2])
    assert office.deliver() == ["failed", "delivered"]
    assert server.contents() == {BOOTS: contacts([99]), TENTS: contacts([2])}

    server.lists[own]["description"] = "Managed by conv-assets"
    server.lists[max(server.lists)]["name"] = "Renamed"
    publish(office, boots=[1], tents=[3])
    assert office.deliver() == ["delivered"] * 2
    assert server.contents() == {BOOTS: contacts([1]), "Renamed": contacts([3])}


def test_a_campaign_that_moves_to_another_account_leaves_nobody_behind(server, office):
    publish(office, boots=[1, 2])
    office.deliver()
    [settings] = office.configured.values()
    settings["accounts"] = {"bots": 42}
    assert (office.deliver(), office.said) == (
        ["failed"],
        "accounts names 'bots', which is no campaign's id.",
    )
    settings["accounts"] = {"boots": 42}
    assert office.deliver() == ["delivered"] * 2
    held = {each["account"]: set(each["members"]) for each in server.lists.values()}
    assert held == left_of(server, server.account) | {"42": contacts([1, 2])}


@pytest.mark.parametrize("broken", ["google", "meta"])
@pytest.mark.parametrize("status", [403, 500])
def test_one_platforms_failure_does_not_stop_the_other(both, office, broken, status):
    both[broken].faults = lambda number, path: path != "/token" and both[broken].refusal(status)
    publish(office, boots=range(4), tents=[1])
    office.deliver()
    assert {(each.destination == broken, each.state) for each in office.outcomes} == {
        (True, "failed"),
        (False, "delivered"),
    }
    assert destinations.outstanding(office.project)
    both[broken].faults = lambda number, path: None
    assert office.deliver() == ["delivered"] * 4
    assert (
        both["google"].contents()
        == both["meta"].contents()
        == {BOOTS: contacts(range(4)), TENTS: contacts([1])}
    )


def test_a_list_that_always_fails_does_not_hold_up_the_next(only, office):
    server = only("meta")
    server.faults = lambda number, path: "7001/usersreplace" in path and server.refusal(500)
    server.delay = 1
    publish(office, boots=[1], tents=[2])
    assert office.deliver() == ["failed", "delivered"]


def test_google_is_asked_at_most_300_times_a_minute(only, office):
    server = only("google")
    server.per_minute = 10**6
    publish(office, boots=range(1, 30))
    office.deliver(wait_minutes=0)
    assert min(later - then for then, later in zip(server.times, server.times[1:], strict=False)) >= 60 / 300


def test_meta_is_left_alone_for_as_long_as_it_asks(only, office):
    server, times = only("meta"), []

    def limited(number, path):
        times.append(server.clock.now)
        return number == 3 and server.refusal(429, minutes=20)

    server.faults = limited
    publish(office, boots=[1])
    assert office.deliver() == ["delivered"]
    assert times[3] - times[2] == pytest.approx(1200)


def test_a_replacement_that_ran_out_of_time_is_begun_again(only, office):
    server = only("meta")
    server.faults = lambda number, path: number == 4 and server.refusal(429, minutes=100)
    publish(office, boots=range(7))
    assert (office.deliver(), server.contents()) == (["delivered"], {BOOTS: contacts(range(7))})
    assert len(server.sessions) == 2


@pytest.mark.parametrize(("subcode", "at"), [(1870147, 4), (1870148, 3), (1870148, 4)])
def test_a_replacement_that_meta_lost_or_left_unfinished_is_begun_again(only, office, subcode, at):
    server = only("meta")

    def faults(number, path):
        if number == at and subcode == 1870147:  # Meta has forgotten the first batch.
            server.sessions.popitem()[1]["audience"]["code"] = 200
        return number == at and subcode == 1870148 and server.refusal(400, code=2650, subcode=subcode)

    server.faults = faults
    publish(office, boots=range(7))
    assert (office.deliver(wait_minutes=80), server.contents()) == (
        ["delivered"],
        {BOOTS: contacts(range(7))},
    )
    assert len({json.loads(given["session"])["session_id"] for given in uploads(server)}) == 2


@pytest.mark.parametrize(("code", "state", "sessions"), [(0, "waiting", 1), (410, "failed", 3)])
def test_a_status_that_confirms_no_upload_is_not_a_delivery(only, office, code, state, sessions):
    server = only("meta")
    answer = server.answer
    server.answer = lambda *request: answer(*request) | {"operation_status": {"code": code}}
    publish(office, boots=[1])
    assert (office.deliver(), len(server.sessions)) == ([state], sessions)
    server.answer = answer
    assert office.deliver() == ["delivered"]


def test_ended_campaigns_make_room_in_a_meta_account(only, office):
    server = only("meta")
    server.most_audiences = 2
    for key in "abcda":
        publish(office, **{key: [1]})
        assert set(office.deliver()) == {"delivered"}
        assert server.contents() == {f"conv-assets {key}": contacts([1])}


@pytest.mark.parametrize(
    ("use", "is_kept_at_first", "is_kept_for_good"),
    [
        ({"ads": ["ARCHIVED", "ACTIVE"]}, True, True),
        ({"has_lookalikes": True}, True, True),
        ({"ads": ["CAMPAIGN_PAUSED"]}, True, False),
        ({"ads": ["ARCHIVED"]}, False, False),
    ],
)
def test_an_audience_that_is_in_use_is_only_emptied(only, office, use, is_kept_at_first, is_kept_for_good):
    server = only("meta")
    publish(office, boots=[1])
    office.deliver()
    server.lists["7001"] |= use
    publish(office)
    assert "deleted unless ads use it" in destinations.preview(office.project)[0].message
    for is_kept in (is_kept_at_first, is_kept_for_good):
        assert (office.deliver(), server.contents()) == (["delivered"], {BOOTS: set()} if is_kept else {})
        server.clock.sleep(91 * 86_400)


def test_a_deletion_whose_answer_is_lost(only, office):
    server = only("meta")
    publish(office, boots=[1])
    office.deliver()
    server.faults = lambda number, path: server.requests[-1][0] == "DELETE" and "hang up"
    publish(office)
    assert (office.deliver(), server.contents(), "deleted" in office.said) == (["delivered"], {}, True)


@pytest.mark.parametrize("is_older", [False, True])
def test_google_keeps_members_only_while_deliveries_go_on(only, office, is_older):
    server = only("google", membership_days=20)
    if is_older:  # It was made without a duration.
        server.add_list(server.account, BOOTS, "Managed by conv-assets")
    publish(office, boots=[1])
    for _ in range(5):
        assert office.deliver() == ["delivered"]
        server.clock.sleep(7 * 86_400)
        assert server.contents() == {BOOTS: contacts([1])}
    assert len(uploads(server)) == 3
    server.clock.sleep(14 * 86_400)
    assert server.contents() == {BOOTS: set()}


def test_metas_verdict_is_shown(only, office):
    server = only("meta")
    server.invalid = contacts([1])
    publish(office, boots=range(4))
    assert (office.deliver(), "of 4 lines, 1 were invalid" in office.said) == (["partial"], True)


def test_consent_is_sent_only_as_the_user_states_it(only, office):
    server = only("google")
    server.in_europe = contacts([1, 2])
    publish(office, boots=range(5))
    assert (office.deliver(), server.contents()) == (["partial"], {BOOTS: contacts([0, 3, 4])})
    assert "of 5 lines, Google refused 2 for unknown consent" in office.said
    assert not [given for given in uploads(server) if "consent" in given]

    only("google", ad_user_data="granted", ad_personalization="granted")
    assert (office.deliver(), server.contents()) == (["delivered"], {BOOTS: contacts(range(5))})


def test_a_member_whose_phone_changed_is_added_after_the_old_one_is_removed(only, office):
    """Google matches both contacts to one account, so the removal could otherwise take the person out."""
    server = only("google")
    for phone in ("old", "new"):
        server.requests.clear()
        publish(office, boots=[(sha("ann"), sha(phone))])
        office.deliver()
    actions = [path.rpartition(":")[2] for _, path, _, _ in server.requests if "audienceMembers" in path]
    assert actions == ["remove", "ingest", "remove", "ingest", "removeAll"]
    assert server.contents() == {BOOTS: {sha("ann"), sha("new")}}


def test_a_service_account_under_a_manager(only, office, tmp_path):
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    server, key = only("google", manager_account="999-000-1111"), rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption()).decode()
    account = {"type": "service_account", "client_email": "test@shop.example", "private_key": pem}
    (tmp_path / "google.json").write_text(json.dumps(account | {"token_uri": f"{server.url}/token"}))
    publish(office, boots=[1])
    assert office.deliver() == ["delivered"]
    assert server.requests[1][3]["login-account"] == "accountTypes/GOOGLE_ADS/accounts/9990001111"
    assert uploads(server)[0]["destinations"][0]["loginAccount"]["accountId"] == "9990001111"


def test_no_login_and_no_contact_is_shown_logged_or_stored(both, office, monkeypatch, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    hook, said = sys.excepthook, ""
    publish(office, boots=[1])
    for server in both.values():
        refusal = server.refusal(400, f"Cannot take {sha('1@')}")
        server.faults = lambda number, path, s=server, r=refusal: s.upload_path in path and r
    assert office.deliver() == ["failed"] * 2
    said += office.said

    login = tmp_path / "google.json"
    login.write_text(login.read_text().replace(REFRESH_TOKEN, "made-up-but-expired"))
    monkeypatch.setenv("META_ACCESS_TOKEN", "made-up-but-wrong")
    assert office.deliver() == ["failed"] * 2
    assert "refused the login" in office.said and "Malformed access token" in office.said
    records = "".join(path.read_text() for path in (office.data / "store").rglob("*.json"))
    everything = said + office.said + caplog.text + records
    assert not [each for each in (TOKEN, "made-up-", sha("1@")) if each in everything]
    assert sys.excepthook is hook


def test_a_dry_run_needs_no_login_and_changes_nothing(server, office, monkeypatch):
    publish(office, boots=range(4), tents=[1], hats=[1])
    office.deliver()
    publish(office, boots=range(1, 7), hats=[1], socks=[2])
    server.requests.clear()
    for name in ("META_ACCESS_TOKEN", "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.delenv(name)
    before = {path: path.read_bytes() for path in office.data.rglob("*") if path.is_file()}
    plans = {each.key: each.message for each in destinations.preview(office.project)}
    assert "(lines: 6, batches: 2, new: 3, leaving: 1)" in plans["boots"]
    assert "nothing to send" in plans["hats"] and "empty it (leaving: 1)" in plans["tents"]
    assert "created if absent" in plans["socks"]
    assert before == {path: path.read_bytes() for path in office.data.rglob("*") if path.is_file()}

    assert "failed" in office.deliver()
    assert ("Set the environment variable" in office.said, server.requests) == (True, [])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("google", {"terms_accepted": False}, "terms_accepted: Input should be True"),
        ("google", {"ad_user_data": True}, "ad_user_data: Input should be 'granted' or 'denied'"),
        ("google", {"account": "my account"}, "account: Value error, an account's id is a number"),
        ("google", {"list_name": "Best users"}, "list_name: String should match"),
        ("meta", {"customer_file_source": None}, "customer_file_source: Input should be"),
        ("meta", {"access_token": "made-up"}, "access_token: Extra inputs are not permitted"),
        ("meta", {"endpoint": "http://gateway.example"}, "must start with https://"),
    ],
)
def test_settings_that_are_refused(only, office, name, change, message):
    only(name, **change)
    publish(office, boots=[1])
    [outcome] = destinations.preview(office.project)
    assert (outcome.state, message in outcome.message, "made-up" in outcome.message) == (
        "failed",
        True,
        False,
    )


def test_a_platform_that_no_audience_is_written_for(server, office):
    office.publish({"audiences/boots/audience.csv": b""})
    assert (office.deliver(), "audience.destinations" in office.said) == (["failed"], True)

"""Playwright drives only its own build of Firefox, so the system's is driven through WebDriver BiDi."""

import json
import os
import signal
import subprocess
import time

import pytest
from websockets.sync.client import connect

from tests.report.conftest import program

STATE = """[document.querySelector("#search").value, document.querySelector("#shown").textContent,
    ...["#campaigns tbody tr", ".campaign"].map((all) => document.querySelectorAll(`${all}:not([hidden])`).length)]"""


class Tab:
    def __init__(self, socket):
        self.socket = socket
        self.ask("session.new", capabilities={})
        self.context = self.ask("browsingContext.create", type="tab")["context"]

    def ask(self, method, **params):
        self.socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        return json.loads(self.socket.recv(timeout=60)).get("result", {})

    def open(self, file):
        self.ask("browsingContext.navigate", context=self.context, url=file.as_uri(), wait="complete")

    def back(self):
        self.ask("browsingContext.traverseHistory", context=self.context, delta=-1)

    def run(self, script):
        target = {"context": self.context}
        answer = self.ask(
            "script.evaluate", expression=script, target=target, awaitPromise=True, userActivation=True
        )
        return answer.get("result", {}).get("value")

    def search(self, words):
        self.run("document.querySelector('#search').select()")
        keys = [{"type": move, "value": letter} for letter in words for move in ("keyDown", "keyUp")]
        self.ask(
            "input.performActions",
            context=self.context,
            actions=[{"type": "key", "id": "k", "actions": keys}],
        )

    def expect(self, script, expected):
        deadline = time.monotonic() + 30
        while (found := json.loads(self.run(f"JSON.stringify({script})") or "null")) != expected:
            assert time.monotonic() < deadline, found
            time.sleep(0.05)


@pytest.fixture
def tab(tmp_path):
    (profile := tmp_path / "profile").mkdir()
    options = ["--headless", "--offline", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(
        [program("firefox", "firefox-esr"), *options],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as firefox:
        try:
            address = next(line.split()[-1] for line in firefox.stderr if "BiDi listening on" in line)
            with connect(f"{address}/session", proxy=None, close_timeout=0) as socket:
                yield Tab(socket)
        finally:
            os.killpg(firefox.pid, signal.SIGKILL)  # asked politely, it sometimes never ends


def test_a_packed_section_opens_with_the_focus_and_after_back_the_filter_and_the_rows_agree(
    many, tab, tmp_path
):
    (tmp_path / "report.html").write_text(many, encoding="utf-8")
    (tmp_path / "other.html").write_text("<!doctype html><title>Other</title>")
    tab.open(tmp_path / "report.html")
    tab.run("document.querySelector('[data-id=n52] a').click()")
    tab.expect("document.activeElement.id", "c-n52")
    tab.search("tents 5")
    tab.expect(STATE, ["tents 5", "8 of 53 shown", 8, 8])
    tab.open(tmp_path / "other.html")
    tab.back()
    tab.expect(STATE, ["tents 5", "8 of 53 shown", 8, 8])
    tab.back()
    tab.expect(STATE, ["", "53 of 53 shown", 53, 53])

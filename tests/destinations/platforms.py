"""Fixtures that give the makers' real clients made-up logins, and let them reach the stand-ins alone."""

import json
import os
import socket

import pytest

from conv_assets.publishing.destinations import rounds
from tests.destinations import stand_ins


def confine(ports, stopped, patch=setattr):
    """Let this process look up no name, and connect to nothing but these ports on loopback."""
    connect = socket.socket.connect

    def getaddrinfo(host, port, *args, **options):
        if host != "127.0.0.1":
            stopped.append(host)
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (host, port))]

    def guarded(self, address):
        if address[0] != "127.0.0.1" or address[1] not in ports:
            stopped.append(address)
            raise ConnectionRefusedError
        return connect(self, address)

    patch(socket, "getaddrinfo", getaddrinfo)
    patch(socket.socket, "connect", guarded)


@pytest.fixture
def platforms(monkeypatch, tmp_path):
    """Both stand-ins by name. They and the product run on one clock, `platforms["google"].clock`."""
    google = pytest.importorskip("conv_assets.publishing.destinations.google", exc_type=ImportError)
    meta = pytest.importorskip("conv_assets.publishing.destinations.meta", exc_type=ImportError)
    google_api = pytest.importorskip("conv_assets.publishing.destinations.google_api")
    clock, stopped = stand_ins.Clock(), []
    servers = {"google": stand_ins.Google(clock), "meta": stand_ins.Meta(clock)}
    confine({server.server_port for server in servers.values()}, stopped, monkeypatch.setattr)
    for module in (rounds, google, google_api, meta):
        monkeypatch.setattr(module, "time", clock)
    for name in os.environ:
        if name.lower().endswith("_proxy") or name.startswith(("GOOGLE_", "META_")):
            monkeypatch.delenv(name)
    user = {"type": "authorized_user", "client_id": "test", "client_secret": "made-up-client-secret"}
    user |= {"refresh_token": stand_ins.REFRESH_TOKEN, "token_uri": f"{servers['google'].url}/token"}
    (tmp_path / "google.json").write_text(json.dumps(user))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "google.json"))
    monkeypatch.setenv("META_ACCESS_TOKEN", stand_ins.TOKEN)
    yield servers
    for server in servers.values():
        server.close()
    assert stopped == []


def settings_for(server, **more):
    return server.settings | {"endpoint": server.url, "wait_minutes": 600} | more

"""Starts an emulator on loopback: `emulate.py bigquery REST_PORT GRPC_PORT` or `emulate.py snowflake PORT`.

Each runs in an environment of its own, which `.ci/run` makes. Nothing here changes how they run SQL.
"""

import gzip
import json
import sys

import duckdb


def without_downloads(connect):
    """Both run on DuckDB, which would fetch extensions from its makers."""

    def connect_offline(*args, config=None, **options):
        return connect(*args, config={**(config or {}), "autoinstall_known_extensions": False}, **options)

    return connect_offline


def bigquery(rest_port, grpc_port):
    from bqemulator.config import Settings
    from bqemulator.server import run_forever
    from bqemulator.storage.engine import DuckDBEngine

    # It would download DuckDB's extension for GEOGRAPHY, which no test uses, and has no setting against that.
    assert hasattr(DuckDBEngine, "_load_spatial")
    DuckDBEngine._load_spatial = lambda engine: None
    rest = {"rest_host": "127.0.0.1", "rest_port": rest_port}
    storage = {"grpc_host": "127.0.0.1", "grpc_port": grpc_port}
    run_forever(
        Settings(**rest, **storage, enable_format_extensions=False, tracing_enabled=False, log_level="error")
    )


def snowflake(port):
    """fakesnow is written for release 4 of the client. Release 5 insists on four more fields in its replies."""
    import uvicorn
    from fakesnow.server import app, login_request, query_request
    from starlette.responses import JSONResponse, Response
    from starlette.routing import Route

    logins = []

    async def login(request):
        reply = json.loads((await login_request(request)).body)
        reply["data"] |= {"masterToken": "made-up", "sessionId": 1}
        body = await request.body()
        logins.append(gzip.decompress(body) if request.headers.get("Content-Encoding") == "gzip" else body)
        return JSONResponse(reply)

    async def query(request):
        response = await query_request(request)
        reply = json.loads(response.body)
        if "stageInfo" in (reply["data"] or {}):
            reply["data"]["stageInfo"]["region"] = ""
            reply["data"]["overwrite"] = True
        return JSONResponse(reply, response.status_code)

    app.routes[:0] = [
        Route("/session/v1/login-request", login, methods=["POST"]),
        Route("/queries/v1/query-request", query, methods=["POST"]),
        Route(
            "/last-login", lambda request: Response(logins[-1])
        ),  # fakesnow lets anyone in, so the tests look.
    ]
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")


if __name__ == "__main__":
    duckdb.connect = without_downloads(duckdb.connect)
    {"bigquery": bigquery, "snowflake": snowflake}[sys.argv[1]](*map(int, sys.argv[2:]))

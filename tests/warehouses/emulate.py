"""Starts an emulator on loopback: `emulate.py bigquery REST_PORT GRPC_PORT` or `emulate.py snowflake PORT`.

Both run on DuckDB, which is kept from downloading extensions.
"""

import json
import sys

import duckdb


def without_downloads(connect):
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
    ports = {"rest_host": "127.0.0.1", "rest_port": rest_port, "grpc_host": "127.0.0.1", "grpc_port": grpc_port}
    run_forever(Settings(**ports, enable_format_extensions=False, tracing_enabled=False, log_level="warning"))


def snowflake(port):
    import uvicorn
    from fakesnow.server import app, login_request
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    async def login(request):
        """Release 5 of Snowflake's client insists on two fields that fakesnow leaves out."""
        reply = json.loads((await login_request(request)).body)
        reply["data"] |= {"masterToken": "made-up", "sessionId": 1}
        return JSONResponse(reply)

    server = sys.modules["fakesnow.server"]
    stage_info = server.gcs_stage_info
    server.gcs_stage_info = lambda *args: stage_info(*args) | {"region": ""}
    app.routes.insert(0, Route("/session/v1/login-request", login, methods=["POST"]))
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")


if __name__ == "__main__":
    duckdb.connect = without_downloads(duckdb.connect)
    {"bigquery": bigquery, "snowflake": snowflake}[sys.argv[1]](*map(int, sys.argv[2:]))

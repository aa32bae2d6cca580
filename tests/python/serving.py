"""Runs the binary, and asks a server that it started on loopback."""

import contextlib
import json
import os
import re
import subprocess
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import duckdb
import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("TRACEMILL", "tracemill")


def shared():
    if not os.environ.get("TRACEMILL_SHARED"):
        pytest.skip("TRACEMILL_SHARED is not set")
    return Path(os.environ["TRACEMILL_SHARED"]).resolve()


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
    return done.stdout


def tracemill(*arguments):
    return run(BINARY, *arguments)


def traces(lake):
    sql = f"SELECT trace_id, run, worker, span, capture_id, source FROM '{lake}/traces/*.parquet' ORDER BY trace_id"
    found = duckdb.sql(sql)
    return [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]


def address(trace):
    return {key: trace[key] for key in ("run", "worker", "span")}


class Server:
    def __init__(self, url, lake):
        self.url, self.lake = url, lake

    def get(self, route, **params):
        """The status and the body."""
        try:
            with build_opener(ProxyHandler({})).open(f"{self.url}{route}?{urlencode(params)}", timeout=300) as answer:
                return answer.status, answer.read()
        except HTTPError as refusal:
            return refusal.code, refusal.read()

    def json(self, route, **params):
        status, body = self.get(route, **params)
        assert status == 200, (route, params, body)
        return json.loads(body)


@contextlib.contextmanager
def serving(lake):
    with subprocess.Popen([BINARY, "serve", lake, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        try:
            yield Server(re.search(r"http://[\d.:]+", server.stderr.readline())[0], lake)
        finally:
            server.terminate()
            faults = server.stderr.read()
    assert (server.returncode, faults) == (0, "")

"""Access control, request limits and saved scenarios, over HTTP on a loopback port."""

import subprocess
import sys
from urllib.parse import urlsplit

import httpx
import pytest

import choicec
from choicec.simulator.access import AccessPolicy
from choicec.simulator.app import MAX_REQUEST_BYTES
from choicec.simulator.server import SimulatorServer
from tests.simulator.support import build_state, serve_fit

STATE = build_state(("p0", "price", "2.79")).model_dump()


def create_client(url):
    """Return a client that has the cookie."""
    client = httpx.Client(base_url=url.partition("?")[0], trust_env=False, timeout=120)
    client.get(url).raise_for_status()
    return client


@pytest.fixture(scope="module")
def url(market_fit, tmp_path_factory):
    with serve_fit(market_fit, tmp_path_factory.mktemp("fit") / "market.nc") as url:
        yield url


@pytest.fixture(scope="module")
def client(url):
    return create_client(url)


def test_every_route_needs_the_token_or_the_cookie(url):
    with httpx.Client(base_url=url.partition("?")[0], trust_env=False) as client:
        for path in ("/", "/?token=é", "/static/main.js", "/api/fit", "/api/scenarios", "/other"):
            assert client.get(path).status_code == 403
        assert client.post("/api/evaluate", json=STATE).status_code == 403
        cookie = client.get(url).headers["set-cookie"].lower()
        assert "httponly" in cookie and "samesite=strict" in cookie
        assert client.post("/api/evaluate", json=STATE).status_code == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "other.example"},
        {"host": "["},
        {"origin": "http://other.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
    ],
)
def test_foreign_host_or_origin_is_refused_despite_the_token(client, url, headers):
    assert client.get(url, headers=headers).status_code == 403


def test_wildcard_address_allows_ip_hosts_but_no_other_names():
    policy = AccessPolicy(80, {"desk"}, allows_any_address=True)
    hosts = ["desk:80", "192.0.2.1:80", "[::1]:80", "other.example:80", ""]
    assert [policy.is_allowed_host(host) for host in hosts] == [True, True, True, False, False]


def test_oversized_request_is_refused_with_or_without_a_length(client):
    body = b" " * (MAX_REQUEST_BYTES + 1)
    for content in (body, iter([body])):
        assert client.post("/api/evaluate", content=content).status_code == 413


def test_request_can_name_no_file(client):
    assert client.get("/static/%2e%2e/app.py").status_code == 404
    assert client.post("/api/view", json={"shelf": "shelf.csv"}).status_code == 422
    assert client.post("/api/optimize", json={"state": {}, "name": "a.choice"}).status_code == 422
    added = [{"name": 'x" like p0\nmarket "shelf.csv', "like": "p0"}]
    result = client.post("/api/evaluate", json={"added": added}).json()
    assert result["actions"] == [] and len(result["errors"]) == 1


@pytest.mark.parametrize(
    ("content", "status"),
    [
        ("{", 400),
        ('{"edits": 1}', 400),
        ('{"view": {"start": "9", "end": "2"}}', 422),
        ('{"view": {"filters": [{"column": "units", "level": "1"}]}}', 422),
    ],
)
def test_invalid_request_gets_a_message(client, content, status):
    response = client.post("/api/evaluate", content=content)
    assert response.status_code == status and response.json()["error"]


def test_scenarios_survive_a_restart_and_the_fit_is_unchanged(market_fit, fit_path):
    fit_bytes, body = fit_path.read_bytes(), {"name": "../Spring", "state": STATE}
    with serve_fit(market_fit, fit_path) as url:
        client = create_client(url)
        assert client.post("/api/scenarios/save", json=body).status_code == 200
        assert client.post("/api/scenarios/save", json=body | {"state": {}}).status_code == 409
    with serve_fit(market_fit, fit_path) as url:
        client = create_client(url)
        (saved,) = client.get("/api/scenarios").json()
        assert saved["name"] == "../Spring" and saved["state"]["edits"][0]["text"] == "2.79"
        assert client.post("/api/scenarios/delete", json={"name": "../Spring"}).json() == []
    assert fit_path.read_bytes() == fit_bytes
    assert {x.name for x in fit_path.parent.iterdir()} == {"market.nc", "market.scenarios.json"}


def test_foreign_scenario_file_is_refused_at_the_start(market_fit, fit_path):
    fit_path.with_suffix(".scenarios.json").write_text('{"scenarios": []}')
    with pytest.raises(choicec.SpecError, match=r"market\.scenarios\.json"):
        SimulatorServer(market_fit, fit_path, "127.0.0.1", 0)


def test_port_in_use_is_reported(market_fit, fit_path, url):
    with pytest.raises(choicec.SpecError, match="cannot listen"):
        SimulatorServer(market_fit, fit_path, "127.0.0.1", urlsplit(url).port)


def test_command_prints_one_loopback_url_and_serves_it(fit_path):
    command = [sys.executable, "-m", "choicec", "serve", fit_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:")
            assert create_client(url).get("/api/fit").json()["title"] == "market"
        finally:
            process.terminate()
        assert process.stdout.read() == ""

"""The API key, TLS and the log."""

import shutil
import ssl
import subprocess

import httpx
import pytest

from tests.service.toy import ROW
from tests.service.wire import INFER, PREDICT, assert_error, client_of, connect, head, read_answer
from tests.support.server import serving, wait_until
from viewfuse.errors import SettingsError
from viewfuse_service.listener import tls_context
from viewfuse_service.middleware.auth import read_key
from viewfuse_service.settings import ServerSettings

KEY = "k3y-that-stays-secret"
OPEN = {"/health", "/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"}


@pytest.fixture(scope="module")
def keyed(models_folder):
    with (
        serving(models_folder, env={"VIEWFUSE_API_KEY": KEY}) as server,
        client_of(server) as client,
    ):
        yield server, client


def test_every_route_but_health_and_the_pages_needs_the_key(keyed):
    _, client = keyed
    paths = client.get("/openapi.json").json()["paths"]
    for path, operations in paths.items():
        for method, operation in operations.items():
            response = client.request(method, path.format(name="toy", version="1", id="r1"))
            assert response.status_code == (200 if path in OPEN else 401), path
            assert ("security" in operation) == (path not in OPEN)
    assert all(client.get(path).status_code == 200 for path in ("/", "/docs", "/page/try.js"))
    assert client.get("/%761/models").status_code == 401


@pytest.mark.parametrize(
    "sent", ["Bearer", f"Bearer {KEY}x", f"Bearer {KEY[:-1]}", f"Basic {KEY}", KEY]
)
def test_a_wrong_key(keyed, sent):
    response = keyed[1].post(PREDICT, json={"instances": [ROW]}, headers={"Authorization": sent})
    assert_error(response, 401, "unauthorized")
    assert response.headers["www-authenticate"] == "Bearer"


def test_a_client_without_the_key_is_not_asked_for_its_body(keyed):
    with connect(keyed[0]) as connection:
        connection.sendall(head(100, INFER, "Expect: 100-continue"))
        assert read_answer(connection)[0] == 401


def test_the_log_is_json_with_request_ids_and_no_key_or_feature(keyed):
    server, client = keyed
    headers = {"Authorization": f"bearer {KEY}", "X-Request-Id": "order-17"}
    good = client.post(
        f"{PREDICT}?key={KEY}", json={"instances": [{"c": [0.314159]}]}, headers=headers
    )
    headers["X-Request-Id"] = 'no "id"'
    bad = client.post(PREDICT, json={"instances": [{"c": ["0.314159"]}]}, headers=headers)
    assert (good.status_code, good.headers["x-request-id"]) == (200, "order-17")
    made_up = bad.headers["x-request-id"]
    assert made_up.isalnum()
    wait_until(lambda: made_up in server.log_file.read_text())
    lines = {line.get("request_id"): line for line in server.log()}
    assert (lines["order-17"]["status"], lines["order-17"]["path"]) == (200, PREDICT)
    assert (lines[made_up]["status"], lines[made_up]["code"]) == (422, "wrong_type")
    assert KEY not in server.log_file.read_text()
    assert "0.314159" not in server.log_file.read_text()


def test_a_key_from_a_file(tmp_path):
    (tmp_path / "key").write_text(KEY + "\n")
    key = read_key(ServerSettings(path=tmp_path, api_key_file=tmp_path / "key"))
    assert key == KEY.encode()


def test_a_key_that_is_empty_or_unreadable_never_opens_the_server(tmp_path, monkeypatch):
    (tmp_path / "empty").write_text("\n")
    for name, phrase in (("empty", "is empty"), ("absent", "cannot read")):
        with pytest.raises(SettingsError, match=phrase):
            read_key(ServerSettings(path=tmp_path, api_key_file=tmp_path / name))
    monkeypatch.setenv("VIEWFUSE_API_KEY", "")
    with pytest.raises(SettingsError, match="is empty"):
        read_key(ServerSettings(path=tmp_path))


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_tls_with_client_certificates(models_folder, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1"
    command += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*command.split(), "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    trust = ssl.create_default_context(cafile=cert)
    options = ["--tls-cert", cert, "--tls-key", key, "--tls-client-ca", cert]
    with serving(models_folder / "toy", *options, "--max-body-bytes", 1000) as server:
        assert server.url.startswith("https://")
        with client_of(server, verify=trust) as client, pytest.raises(httpx.TransportError):
            client.get("/health")
        trust.load_cert_chain(cert, key)
        with client_of(server, verify=trust) as client:
            assert client.post(PREDICT, json={"instances": [ROW]}).status_code == 200
            assert client.post(PREDICT, content=bytes(1 << 20)).status_code == 413


def test_tls_files_that_do_not_work(tmp_path):
    (tmp_path / "text").write_text("no certificate")
    for options, phrase in (
        ({"tls_cert": tmp_path / "absent"}, "cannot read .*absent"),
        ({"tls_cert": tmp_path / "text"}, "expected PEM"),
        ({"tls_key": tmp_path / "text"}, "need --tls-cert"),
    ):
        with pytest.raises(SettingsError, match=phrase):
            tls_context(ServerSettings(path=tmp_path, **options))

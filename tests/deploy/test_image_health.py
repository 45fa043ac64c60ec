"""The image's health check, against real servers."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.server import serving

SCRIPT = Path(__file__).parents[2] / "deploy/image/healthcheck.py"


def check(server, variables):
    variables = variables | {"VIEWFUSE_PORT": str(server.address[1])}
    return subprocess.run([sys.executable, SCRIPT], env=variables, capture_output=True, text=True)


def test_a_server_with_no_model_is_unhealthy(tmp_path):
    with serving(tmp_path) as server:
        assert check(server, {}).stderr == "not ready: status 503\n"
    assert check(server, {}).stderr.startswith("no answer")


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
@pytest.mark.parametrize("mutual", [False, True])
def test_it_passes_with_a_key_and_tls(mgp_artifact, tmp_path, mutual):
    pem = str(tmp_path / "server.pem")
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=example"]
    subprocess.run([*command, "-keyout", pem, "-out", pem], check=True, capture_output=True)
    variables = {"VIEWFUSE_API_KEY": "key", "VIEWFUSE_TLS_CERT": pem}
    variables |= {"VIEWFUSE_TLS_CLIENT_CA": pem} if mutual else {}
    with serving(mgp_artifact, env=variables) as server:
        assert check(server, variables).returncode == 0
    assert check(server, variables).returncode == 1

"""Encryption between two hosts, with a listener on the link, and who gets to see the token."""

import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import grpc
import pytest

from kraal.remote._errors import ClusterError
from kraal.remote._ray import gcs, keys, settings, tls

CAPTURE = """
import select, socket, sys
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**23)
link.bind(("eth0", 0))
with open(sys.argv[1], "wb") as file:
    print(flush=True)
    while link in select.select([link, 0], [], [])[0]:
        file.write(link.recv(2**17))
"""
PROGRAM = """
    import sys
    from kraal import remote

    class Echo:
        def echo(self, text):
            print("printed-marker")
            return len(text)

    try:
        remote.connect(sys.argv[1])
    except remote.ClusterError as error:
        sys.exit(print(error))
    actor = remote.spawn(Echo)
    print(actor.submit("echo", "small-marker").get())
    print(actor.submit("echo", "large-marker" * 10**5).get())  # through the object store
"""


@contextlib.contextmanager
def capturing(host, path):
    command = [*host.prefix, sys.executable, "-c", CAPTURE, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield


@pytest.mark.parametrize("tls", [True, False])
def test_a_listener_reads_the_traffic_only_without_tls(network, tmp_path, tls):
    # A container's default /dev/shm is tried along the way.
    head, laptop = network.add("head", small_shm=True), network.add("laptop")
    address = f"{head.ip}:8010"
    flags = [] if tls else ["--no_tls"]
    started = head.xparl("start", "--port", 8010, "--host", head.ip, "--cpu_num", 1, *flags)
    assert "--shm-size" in started.stderr
    assert ("NOT encrypted" in started.stdout) != tls
    if not tls:
        refused = laptop.xparl("connect", "--address", address, "--tls", check=False)
        assert refused.returncode == 1 and "does not use TLS" in refused.stderr
    assert head.xparl("status", "--address", "127.0.1.1:8010")  # Debian's name for this machine

    with capturing(laptop, tmp_path / "capture"):
        lines = laptop.run(tmp_path, PROGRAM, address)
    assert {"12", "1200000"} <= {*lines}
    traffic = (tmp_path / "capture").read_bytes()
    assert len(traffic) > 100_000
    for marker in (b"small-marker", b"large-marker", b"printed-marker"):
        assert (marker in traffic) != tls
    assert network.token.encode() not in traffic
    assert network.packets_at_the_gateway() == 0


@pytest.fixture
def token(monkeypatch):
    monkeypatch.setenv("KRAAL_TOKEN", token := os.urandom(32).hex())
    yield token
    settings.restore()


class Stranger(grpc.GenericRpcHandler):
    def __init__(self):
        self.headers = []

    def service(self, details):
        self.headers += [value for _, value in details.invocation_metadata]


@pytest.mark.parametrize("encrypted", [True, False])
def test_a_stranger_gets_nothing_that_would_open_the_cluster(token, tmp_path, encrypted):
    stranger = Stranger()
    server = grpc.server(ThreadPoolExecutor(1), [stranger])
    if encrypted:
        with mock.patch.dict(os.environ, KRAAL_TOKEN="the token of another cluster"):
            tls.issue(tmp_path)
        pem = (tmp_path / "machine.pem").read_bytes()
        port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(pem, pem)]))
    else:
        port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        command = [sys.executable, "-m", "kraal.cluster", "status", f"--address=127.0.0.1:{port}"]
        variables = os.environ | {"HOME": str(tmp_path)}
        done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120)
    finally:
        server.stop(0)
    assert done.returncode == 1
    assert ("does not have the token" if encrypted else "Something listens") in done.stdout
    assert bool(stranger.headers) != encrypted
    passwords = [keys.login(address)["RAY_AUTH_TOKEN"] for address in (None, "127.0.0.1:8010")]
    assert not any(secret in str(stranger.headers) for secret in [token, *passwords])


def test_an_unencrypted_head_that_lets_anybody_in_must_still_prove_itself(token, monkeypatch):
    client = mock.Mock(internal_kv_get=lambda *_: b'{"Kraal": "any"}')
    monkeypatch.setattr(gcs.Head, "_log_in", lambda self: client)
    server = grpc.server(ThreadPoolExecutor(1))
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with pytest.raises(ClusterError, match="does not have the token"):
        gcs.Head(f"127.0.0.1:{port}", check_versions=False)
    server.stop(0)

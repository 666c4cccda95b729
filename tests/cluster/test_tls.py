"""`--tls`, between two hosts, with a listener on the link."""

import contextlib
import shutil
import stat
import subprocess
import sys

import pytest

from tests.cluster import hosts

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


@pytest.fixture
def network():
    if reason := hosts.why_unavailable():
        pytest.skip(reason)
    with hosts.network() as network:
        yield network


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
    flags = ["--port", 8010, "--host", head.ip, "--cpu_num", 1, *["--tls"] * tls]
    started = head.xparl("start", *flags)
    assert "--shm-size" in started.stderr
    if tls:
        assert f"scp {head.ip}:{head.home}/tls.pem" in started.stdout
        assert stat.S_IMODE((head.home / "tls.pem").stat().st_mode) == 0o600
        refused = laptop.xparl("connect", "--address", address, check=False)
        assert "tls.pem is missing" in refused.stderr
        foreign = "from kraal.remote._ray import tls; tls.create_authority()\n"
        (refusal,) = laptop.run(tmp_path, foreign + "if True:" + PROGRAM, address)
        assert "tls.pem is not its authority" in refusal
        shutil.copy(head.home / "tls.pem", laptop.home)
    else:
        refused = laptop.xparl("connect", "--address", address, "--tls", check=False)
        assert "does not use TLS" in refused.stderr
    assert refused.returncode == 1

    with capturing(laptop, tmp_path / "capture"):
        lines = laptop.run(tmp_path, PROGRAM, address)
    assert {"12", "1200000"} <= {*lines}
    traffic = (tmp_path / "capture").read_bytes()
    assert len(traffic) > 100_000
    secrets = ["small-marker", "large-marker", "printed-marker", network.token]
    assert [secret.encode() in traffic for secret in secrets] == [not tls] * 4
    assert network.packets_at_the_gateway() == 0

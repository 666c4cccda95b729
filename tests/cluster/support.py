"""Clusters for tests, each with a port, a token and records of its own."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path
from unittest import mock

import psutil

from kraal import remote

ROOT = Path(__file__).parents[2]


def free_port():
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        return sock.getsockname()[1]


def wait_until(condition, seconds=60, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return result


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def read_each(processes, read):
    """Return `read(process)` by process, leaving out any that ends meanwhile."""
    found = {}
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            found[process] = read(process)
    return found


class Machine:
    """A KRAAL_HOME, and the commands that run with it. `prefix` may enter a namespace."""

    def __init__(self, home, prefix=(), **variables):
        self.home, self.prefix = Path(home), list(prefix)
        self.variables = {"KRAAL_HOME": str(home), "KRAAL_TOKEN": "", **variables}

    @property
    def env(self):
        inherited = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
        return inherited | self.variables  # so that --gpu may name any

    @property
    def token(self):
        return (self.home / "token").read_text().strip()

    def xparl(self, *arguments, check=True):
        done = subprocess.run(
            [*self.prefix, sys.executable, "-m", "kraal.cluster", *map(str, arguments)],
            env=self.env,
            cwd=self.home,
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    @contextlib.contextmanager
    def blocking(self, *arguments):
        """Run a command of xparl with --block, with all its output piped to `stdout`."""
        command = [*self.prefix, sys.executable, "-m", "kraal.cluster", *map(str, arguments)]
        with subprocess.Popen(
            [*command, "--block"],
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.terminate()

    def status(self):
        return json.loads(self.xparl("status", "--json").stdout)["clusters"]

    def records(self):
        return [json.loads(path.read_text()) for path in self.home.glob("nodes/*/*.json")]

    def processes(self):
        """Everything that this machine's nodes run."""
        found = []
        for record in self.records():
            with contextlib.suppress(psutil.NoSuchProcess):
                node = psutil.Process(record["pid"])
                found += [node, *node.children(recursive=True)]
        return found

    def crash(self):
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    @contextlib.contextmanager
    def script(self, folder, source, *arguments):
        """Run `source` as folder/main.py in a process group of its own, with stdout piped."""
        (folder / "main.py").write_text(textwrap.dedent(source))
        with subprocess.Popen(
            [*self.prefix, sys.executable, "-u", "main.py", *map(str, arguments)],
            env=self.env,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, folder, source, *arguments):
        """The lines that a script prints. It must succeed."""
        with self.script(folder, source, *arguments) as process:
            output, _ = process.communicate(timeout=180)
        assert process.returncode == 0, output
        return output.splitlines()


class Cluster(Machine):
    """The head's machine. Give a program `env`, or call `connected()` to be the driver."""

    def __init__(self, home, **variables):
        super().__init__(home, **variables)
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"

    def cpus_used(self):
        return self.status()[0]["cpus_used"]

    @contextlib.contextmanager
    def connected(self, distributed_files=()):
        remote.disconnect()
        with mock.patch.dict(os.environ, self.variables):
            remote.connect(self.address, distributed_files)
        try:
            yield
        finally:
            remote.disconnect()


@contextlib.contextmanager
def machine(kind=Machine, **settings):
    with tempfile.TemporaryDirectory(prefix="home") as home:
        host = kind(home, **settings)
        try:
            yield host
        finally:
            if host.records():
                host.xparl("stop")


@contextlib.contextmanager
def loopback_cluster(cpus=2, gpus="", encrypted=True):
    """A program that has used an encrypted one takes 2 s longer to exit."""
    security = "--tls" if encrypted else "--no_tls"
    with machine(Cluster) as cluster:
        cluster.xparl("start", "--port", cluster.port, "--cpu_num", cpus, "--gpu", gpus, security)
        yield cluster

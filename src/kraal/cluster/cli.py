"""`xparl start`, `connect`, `status`, `logs` and `stop`."""

import json
import os
import shlex
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from kraal._cores import available_cores
from kraal._text import print_any_text
from kraal.cluster import _flags, _foreground, _network, _overview, _status
from kraal.cluster._network import EVERYWHERE, LOOPBACK
from kraal.remote import ClusterError, _addresses
from kraal.remote._ray import board, home, keys, launch, tls
from kraal.remote._ray.gcs import Head, Node, NotUpError

_SMALL_SHM_BYTES = 2**30
_MONITOR_START_S = 60


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except ClusterError as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
def main() -> None:
    """Run a cluster for training and remote classes."""
    print_any_text()


@main.command()
@click.option(
    "--port",
    type=click.IntRange(1024, 65535),  # Ray takes no lower one
    required=True,
    help="The port of the cluster's address.",
)
@_flags.cpu_num
@_flags.gpu
@click.option("--gpu_cluster", "--gpu-cluster", is_flag=True, help="Offer no CPU slots here.")
@_flags.host("The address at which other machines reach this one. Default: loopback only.")
@_flags.block
@click.option(
    "--tls/--no_tls",
    " /--no-tls",
    "encrypt",
    default=True,
    help="Whether to encrypt the cluster's traffic. Default: yes.",
)
@click.option("--monitor_port", "--monitor-port", type=_flags.PORT, help="Serve a web page here.")
@click.option(
    "--monitor_host",
    "--monitor-host",
    callback=_flags.checked(_network.own_ip),
    help="Where the page listens. Default: loopback only.",
)
@_flags.log_ports
@_flags.ignored(
    "--debug", "a node always keeps logs, in the folder that `xparl start` prints", is_flag=True
)
def start(
    port: int,
    cpu_num: int | None,
    gpu: list[str],
    gpu_cluster: bool,
    ip: str | None,
    block: bool,
    encrypt: bool,
    monitor_port: int | None,
    monitor_host: str | None,
) -> None:
    """Start a cluster, with this machine as its head."""
    if monitor_host and not monitor_port:
        raise click.UsageError("--monitor_host needs --monitor_port.")
    if monitor_port == port:
        raise click.UsageError("--monitor_port must differ from --port.")
    if not encrypt and tls.set_by_user():
        raise click.UsageError("--no_tls contradicts RAY_USE_TLS. Leave out one of them.")
    if gpu_cluster and cpu_num:
        click.echo("Ignoring --cpu_num: --gpu_cluster offers no CPU slots.", err=True)
    ip = ip or LOOPBACK
    _addresses.require_reach(ip)
    address = f"{ip}:{port}"
    _network.check_port_is_free(ip if ip == LOOPBACK else EVERYWHERE, port, "--port")
    if gpu_cluster:
        cpu_num = 0
    elif cpu_num is None:
        cpu_num = available_cores()
    own_certificates = encrypt and not tls.set_by_user()
    spec = launch.NodeSpec(address, True, ip, cpu_num, gpu, tied=block, tls=own_certificates)
    if monitor_port:
        monitor_host = monitor_host or LOOPBACK
        _network.check_port_is_free(monitor_host, monitor_port, "--monitor_port")
        monitor = ["kraal.cluster._monitor", address, monitor_host, str(monitor_port)]
        spec = spec._replace(monitor=monitor)

    home.token(create=True)
    if own_certificates and ip != LOOPBACK:
        keys.require_long_token()
    credentials = keys.login(None if own_certificates else address)
    with _foreground.exiting_on_signals(block), _running(spec, credentials) as record:
        link = _await_monitor(record) if monitor_port else None
        click.echo(f"Started a cluster at {address} with {_slots(spec)}.")
        click.echo(f"Logs: {record.folder}")
        click.echo("Its traffic is encrypted." if encrypt else "Its traffic is NOT encrypted.")
        if link:
            click.echo(f"Monitor: {link}")
        click.echo(f'\nUse it from Python:\n    parl.connect("{address}")\n')
        click.echo(_how_to_join(spec))
        click.echo(f"\nStop it:\n    xparl stop --port {port}")


def _how_to_join(spec: launch.NodeSpec) -> str:
    join = f"    xparl connect --address {spec.address}"
    if spec.ip == LOOPBACK:
        return (
            "Only this machine can reach it. To let others join, start it with --host.\n"
            f"Add slots here:\n{join}"
        )
    if os.environ.get("KRAAL_TOKEN"):
        return f"On the next machine, set KRAAL_TOKEN as it is here, and run:\n{join}"
    source = shlex.quote(f"{spec.ip}:{home.token_path()}")
    return f"On the next machine:\n    mkdir -p ~/.kraal && scp {source} ~/.kraal/\n{join}"


def _await_monitor(record: home.NodeRecord) -> str:
    deadline = time.monotonic() + _MONITOR_START_S
    log = Path(record.folder, "node.log")
    while not record.monitor_file.exists():
        if time.monotonic() > deadline or record.process() is None:
            cause = "".join(log.read_text(errors="replace").splitlines()[-1:])
            raise ClusterError(f"The monitor page did not start. {cause}")
        time.sleep(0.05)
    return record.monitor_file.read_text()


@contextmanager
def _running(spec: launch.NodeSpec, credentials: dict[str, str]) -> Iterator[home.NodeRecord]:
    """Start a node. After the body, leave it running or, for --block, wait for its end."""
    with suppress(OSError):
        if (free := shutil.disk_usage("/dev/shm").free) < _SMALL_SHM_BYTES:
            click.echo(
                f"/dev/shm has only {free >> 20} MB free, so large values may pass through the "
                "disk, which is slower. In a container, add --shm-size=2g or more.",
                err=True,
            )
    node = launch.start(spec, credentials)
    try:
        yield node.record
        if spec.tied:
            while node.process.poll() is None:
                time.sleep(0.1)  # on Windows, Ctrl-C could not end a plain wait
    except BaseException:
        launch.stop(node.record)
        raise
    if spec.tied:
        _foreground.check_end(node)


def _slots(spec: launch.NodeSpec) -> str:
    cpus = "1 CPU slot" if spec.cpus == 1 else f"{spec.cpus} CPU slots"
    gpus = "1 GPU" if len(spec.gpus) == 1 else f"{len(spec.gpus)} GPUs"
    return f"{cpus} and {gpus}"


@main.command()
@_flags.address("The cluster, as HOST:PORT.", required=True)
@_flags.cpu_num
@_flags.gpu
@_flags.host("This machine's address. Default: the one that leads to the head.")
@_flags.block
@click.option(
    "--wait",
    type=click.IntRange(0, 10**7),
    default=0,
    metavar="SECONDS",
    help="Wait this long for a head that is not up yet.",
)
@click.option("--tls", "encrypt", is_flag=True, help="Refuse a cluster that does not use TLS.")
@_flags.log_ports
def connect(
    address: str,
    cpu_num: int | None,
    gpu: list[str],
    ip: str | None,
    block: bool,
    wait: int,
    encrypt: bool,
) -> None:
    """Add this machine to a cluster. With --gpu it offers no CPU slots unless --cpu_num asks."""
    with _foreground.exiting_on_signals(block):
        head, head_node = _await_head(address, wait, encrypt)
        if not head.is_xparl:
            raise ClusterError(
                f"The cluster at {address} was not started by xparl. Programs can use it as it "
                f"is. To add this machine, run `ray start --address {address}`."
            )
        ip = ip or head.own_ip()
        if (ip == LOOPBACK) != (head_node.ip == LOOPBACK):
            raise ClusterError(
                f"The head is at {head_node.ip} and this node would be at {ip}: a cluster is on "
                "loopback either wholly or not at all. Leave out --host, or give it to "
                "`xparl start` as well."
            )
        if cpu_num is None:
            cpu_num = 0 if gpu else available_cores()
        # On the head's machine, one spelling of the address keeps its nodes in one cluster.
        joined = f"{head_node.ip if head.ip.startswith('127.') else head.ip}:{head.port}"
        spec = launch.NodeSpec(joined, False, ip, cpu_num, gpu, block, tls=head.own_certificates)
        if not head.encrypted:
            click.echo(f"The cluster at {joined} is not encrypted.", err=True)
        with _running(spec, head.credentials) as record:
            click.echo(f"Joined the cluster at {joined} with {_slots(spec)}.")
            click.echo(f"Logs: {record.folder}")


def _await_head(address: str, seconds: int, require_tls: bool) -> tuple[Head, Node]:
    deadline = time.monotonic() + seconds
    announced = False
    while True:
        try:
            head = Head(address, require_tls=require_tls)
            return head, head.nodes()[0]
        except (NotUpError, home.MissingTokenError) as error:  # a shared home shows files late
            if time.monotonic() >= deadline:
                raise ClusterError(f"Waited {seconds} s. {error}" if seconds else error) from None
            if not announced:
                click.echo(f"Waiting up to {seconds} s. {error}", err=True)
                announced = True
        time.sleep(min(1, max(deadline - time.monotonic(), 0)))


def _clusters(address: str | None) -> list[str]:
    return [address] if address else sorted({record.address for record in home.running()})


@main.command()
@_flags.address("A cluster other than this machine's.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def status(address: str | None, as_json: bool) -> None:
    """Show the used and vacant slots of each cluster that this machine is part of."""
    clusters = [_status.survey(each) for each in _clusters(address)]
    if as_json:
        click.echo(json.dumps({"clusters": list(map(_status.as_json, clusters))}, indent=2))
    else:
        click.echo(
            "\n".join(map(_status.describe, clusters)) or "No active cluster on this machine."
        )
    for record in home.records():
        if record.process() is None:
            click.echo(
                f"A node of {record.address} has ended. Its logs stay in {record.folder} "
                f"until `xparl stop --port {record.port}`.",
                err=True,
            )
        elif not as_json and address in (None, record.address) and record.monitor_file.exists():
            click.echo(f"Monitor of {record.address}: {record.monitor_file.read_text()}")
    if any(cluster.error for cluster in clusters):
        raise SystemExit(1)


@main.command()
@_flags.address("A cluster other than this machine's.")
@click.option("--actor", help="Only the actors with this class name or process id.")
@click.option(
    "--lines",
    type=click.IntRange(1, board.LINES_KEPT),
    default=20,
    show_default=True,
    help="Lines for each actor.",
)
def logs(address: str | None, actor: str | None, lines: int) -> None:
    """Show the recent output and the last error of each actor, as the monitor page does."""
    if not (addresses := _clusters(address)):
        raise ClusterError("No active cluster on this machine. Name one with --address.")
    for each in addresses:
        head = Head(each)
        if not head.is_xparl:
            raise ClusterError(f"The cluster at {each} was not started by xparl. Use `ray logs`.")
        text = _overview.describe_output(_overview.overview(head).programs, actor, lines)
        wanted = "such actors" if actor else "actors"
        click.echo(text or f"The cluster at {each} has had no {wanted}.")


@main.command()
@click.option("--port", type=_flags.PORT, help="Only the nodes of the cluster with this port.")
def stop(port: int | None) -> None:
    """End the nodes that xparl started on this machine, and their actors."""
    records = [record for record in home.records() if port in (None, record.port)]
    for record in sorted(records, key=lambda record: record.head):  # others say goodbye to it
        role = "the head" if record.head else "a node"
        if launch.stop(record):
            click.echo(f"Stopped {role} of {record.address}.")
        else:
            click.echo(f"Cleared the record of {role} of {record.address}, which had ended.")
    if not records:
        click.echo("Nothing to stop" + (f" for port {port}." if port else "."))

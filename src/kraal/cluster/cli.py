"""`xparl start`, `connect`, `status` and `stop`."""

import json
import os
from collections.abc import Callable
from typing import Any

import click

from kraal._cores import available_cores
from kraal.cluster import _network, _status
from kraal.remote import ClusterError, _addresses
from kraal.remote._ray import home, launch
from kraal.remote._ray.gcs import Head

_PORT = click.IntRange(1, 65535)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ClusterError as error:
            raise click.ClickException(str(error)) from None


def _address(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    try:
        if value is not None:
            _addresses.split(value)
    except ValueError:
        raise click.BadParameter(f"{value!r} is not HOST:PORT, such as 10.0.0.1:8010.") from None
    return value


def _gpu_list(ctx: click.Context, param: click.Parameter, value: str) -> list[str]:
    gpus = [name.strip() for name in value.split(",")] if value.strip() else []
    well_formed = all(name.isdecimal() or name.startswith(("GPU-", "MIG-")) for name in gpus)
    if not well_formed or len(set(gpus)) < len(gpus):
        raise click.BadParameter(f"{value!r} is not a list of distinct GPUs, such as 0,1.")
    return gpus


def _ignored(name: str, reason: str, **settings: Any) -> Callable[[Any], Any]:
    """A flag of PARL's that has no meaning here."""

    def notice(ctx: click.Context, param: click.Parameter, value: object) -> None:
        if value:
            click.echo(f"Ignoring {name}: {reason}.", err=True)

    text = f"Ignored: {reason}."
    return click.option(name, expose_value=False, callback=notice, help=text, **settings)


_cpu_num = click.option(
    "--cpu_num",
    "--cpu-num",
    type=click.IntRange(min=0),
    help="Actors that this machine may hold. Default: one for each core.",
)
_gpu = click.option("--gpu", default="", callback=_gpu_list, help="GPUs to offer, such as 0,1.")
_log_ports = _ignored(
    "--log_server_port_range", "actors' output goes to the program that made them"
)


def _slots(cpus: int, gpus: list[str]) -> str:
    return f"{cpus} CPU slot{'s' * (cpus != 1)} and {len(gpus)} GPU{'s' * (len(gpus) != 1)}"


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
def main() -> None:
    """Run a cluster for remote classes. The commands return, and leave it running."""


@main.command()
@click.option("--port", type=_PORT, required=True, help="The port of the cluster's address.")
@_cpu_num
@_gpu
@click.option("--gpu_cluster", "--gpu-cluster", is_flag=True, help="Offer no CPU slots here.")
@click.option("--host", help="This machine's address on a trusted network. Default: loopback only.")
@_ignored("--monitor_port", "there is no web page; use `xparl status`")
@_log_ports
@_ignored(
    "--debug", "a node always keeps logs, in the folder that `xparl start` prints", is_flag=True
)
def start(
    port: int, cpu_num: int | None, gpu: list[str], gpu_cluster: bool, host: str | None
) -> None:
    """Start a cluster, with this machine as its head."""
    ip = _network.node_ip(host) if host else _network.LOOPBACK
    _network.check_port_is_free(ip, port)
    cpus = 0 if gpu_cluster else available_cores() if cpu_num is None else cpu_num
    address = f"{ip}:{port}"
    node = launch.start(launch.NodeSpec(address, True, ip, cpus, gpu), home.token(create=True))
    click.echo(f"Started a cluster at {address} with {_slots(cpus, gpu)}.")
    click.echo(f"Logs: {node.record.folder}\n")
    click.echo(f'Use it from Python:\n    parl.connect("{address}")\n')
    if ip == _network.LOOPBACK:
        click.echo("Only this machine can reach it. To let others join, start it with --host.")
        click.echo(f"Add slots here:\n    xparl connect --address {address}\n")
    elif os.environ.get("KRAAL_TOKEN"):
        click.echo("On the next machine, set KRAAL_TOKEN as it is here, and run:")
        click.echo(f"    xparl connect --address {address}\n")
    else:
        click.echo("On the next machine:")
        click.echo(f"    mkdir -p ~/.kraal && scp {ip}:{home.token_path()} ~/.kraal/token")
        click.echo(f"    xparl connect --address {address}\n")
    click.echo(f"Stop it:\n    xparl stop --port {port}")


@main.command()
@click.option("--address", required=True, callback=_address, help="The cluster, as HOST:PORT.")
@_cpu_num
@_gpu
@click.option("--host", help="This machine's address. Default: the one that leads to the head.")
@_log_ports
def connect(address: str, cpu_num: int | None, gpu: list[str], host: str | None) -> None:
    """Add this machine to a cluster. With --gpu it offers no CPU slots unless --cpu_num asks."""
    ip = _network.node_ip(host) if host else None
    head = Head(address)
    head_ip = head.nodes()[0].ip
    ip = ip or head.own_ip()
    if (ip == _network.LOOPBACK) != (head_ip == _network.LOOPBACK):
        raise ClusterError(
            f"The head is at {head_ip} and this node would be at {ip}: a cluster is on loopback "
            "either wholly or not at all. Leave out --host, or give it to `xparl start` as well."
        )
    cpus = (0 if gpu else available_cores()) if cpu_num is None else cpu_num
    # On the head's machine, one spelling of the address keeps its nodes in one cluster.
    joined = f"{head_ip if head.ip.startswith('127.') else head.ip}:{head.port}"
    node = launch.start(launch.NodeSpec(joined, False, ip, cpus, gpu), home.token())
    click.echo(f"Joined the cluster at {joined} with {_slots(cpus, gpu)}.")
    click.echo(f"Logs: {node.record.folder}")


@main.command()
@click.option("--address", callback=_address, help="A cluster other than this machine's.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def status(address: str | None, as_json: bool) -> None:
    """Show the used and vacant slots of each cluster that this machine is part of."""
    addresses = [address] if address else sorted({record.address for record in home.running()})
    clusters = [_status.survey(address) for address in addresses]
    if as_json:
        click.echo(json.dumps({"clusters": clusters}, indent=2))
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
    if any("error" in cluster for cluster in clusters):
        raise SystemExit(1)


@main.command()
@click.option("--port", type=_PORT, help="Only the nodes of the cluster with this port.")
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

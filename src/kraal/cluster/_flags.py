"""The flags that `xparl`'s commands share, and their checks."""

import re
from collections.abc import Callable
from typing import Any

import click

from kraal.cluster import _network
from kraal.remote import _addresses

PORT = click.IntRange(1, 65535)


def checked(check: Callable[[str], Any]) -> Callable[..., Any]:
    """Make a flag's callback from a function that raises ValueError."""

    def callback(ctx: click.Context, param: click.Parameter, value: str | None) -> Any:
        try:
            return None if value is None else check(value.strip())
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def _address(value: str) -> str:
    try:
        _addresses.split(value)
    except ValueError:
        raise ValueError(f"{value!r} is not HOST:PORT, such as 10.0.0.1:8010.") from None
    return value


def _gpu_list(value: str) -> list[str]:
    gpus = [name.strip() for name in value.split(",")] if value else []
    well_formed = all(re.fullmatch(r"\d{1,4}|(GPU|MIG)-[\w/-]+", name, re.ASCII) for name in gpus)
    if not well_formed or len({name.lstrip("0") for name in gpus}) < len(gpus):
        raise ValueError(f"{value!r} is not a list of distinct GPUs, such as 0,1.")
    return gpus


def _node_ip(value: str) -> str | None:
    if not value:  # as when a script's variable is unset
        click.echo("Ignoring --host, which is empty.", err=True)
        return None
    ip, reason = _network.node_ip(value)
    if reason:
        click.echo(f"Using {ip} in place of --host {value}: {reason}.", err=True)
    return ip


def ignored(name: str, reason: str, **settings: Any) -> Callable[[Any], Any]:
    """A flag of PARL's that has no meaning here."""

    def notice(ctx: click.Context, param: click.Parameter, value: object) -> None:
        if value:
            click.echo(f"Ignoring {name}: {reason}.", err=True)

    text = f"Ignored: {reason}."
    return click.option(name, expose_value=False, callback=notice, help=text, **settings)


def address(text: str, required: bool = False) -> Callable[[Any], Any]:
    return click.option("--address", required=required, callback=checked(_address), help=text)


def host(text: str) -> Callable[[Any], Any]:
    return click.option("--host", "ip", metavar="HOST", callback=checked(_node_ip), help=text)


cpu_num = click.option(
    "--cpu_num",
    "--cpu-num",
    type=click.IntRange(0, 10**6),
    help="Actors that this machine may hold. Default: one for each core.",
)
gpu = click.option(
    "--gpu", default="", callback=checked(_gpu_list), help="GPUs to offer, such as 0,1."
)
block = click.option(
    "--block", is_flag=True, help="Stay in the foreground, and stop the node on SIGTERM or Ctrl-C."
)
log_ports = ignored("--log_server_port_range", "`xparl logs` needs no port of its own")

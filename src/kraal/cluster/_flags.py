"""The flags that `xparl`'s commands share, and their checks."""

import re
from collections.abc import Callable
from typing import TypeVar

import click

from kraal.cluster import _network
from kraal.remote import _addresses
from kraal.remote._local.gpus import granted_devices

Command = TypeVar("Command", bound=Callable[..., None])

PORT = click.IntRange(1, 65535)


def checked(check: Callable[[str], object]) -> Callable[..., object]:
    """Make a flag's callback from a function that raises ValueError."""

    def callback(ctx: click.Context, param: click.Parameter, value: str | None) -> object:
        try:
            return None if value is None else check(value.strip())
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def _address(value: str) -> str:
    try:
        _addresses.split(value)
    except ValueError:
        raise ValueError(
            f"{value!r} is not HOST:PORT with a port from 1 to 65535, such as 10.0.0.1:8010."
        ) from None
    return value


def _gpu_list(value: str) -> list[str]:
    gpus = [name.strip() for name in value.split(",")] if value else []
    well_formed = all(re.fullmatch(r"\d{1,4}|(GPU|MIG)-[\w/-]+", name, re.ASCII) for name in gpus)
    if not well_formed or len({name.lstrip("0") for name in gpus}) < len(gpus):
        raise ValueError(f"{value!r} is not a list of distinct GPUs, such as 0,1.")
    granted = granted_devices()
    if granted is None:
        return gpus
    devices = [_among(granted, name) for name in gpus]
    if len(set(devices)) < len(devices):
        raise ValueError(f"{value!r} names one GPU twice.")
    return devices


def _among(granted: list[str], name: str) -> str:
    """Count as CUDA does, so that a job never reaches for a GPU that belongs to another."""
    if name.isdigit() and int(name) < len(granted):
        return granted[int(name)]
    if not name.isdigit() and name in granted:
        return name
    choices = ",".join(map(str, range(len(granted))))
    remedy = f"Choose from {choices}, which count within that list" if granted else "Leave it out"
    raise ValueError(
        f"GPU {name} is not among those of CUDA_VISIBLE_DEVICES={','.join(granted)!r}. {remedy}."
    )


def _node_ip(value: str) -> str | None:
    if not value:  # as when a script's variable is unset
        click.echo("Ignoring --host, which is empty.", err=True)
        return None
    ip, reason = _network.node_ip(value)
    if reason:
        click.echo(f"Using {ip} in place of --host {value}: {reason}.", err=True)
    return ip


def ignored(name: str, reason: str, is_flag: bool = False) -> Callable[[Command], Command]:
    """A flag of PARL's that has no meaning here."""

    def notice(ctx: click.Context, param: click.Parameter, value: object) -> None:
        if value:
            click.echo(f"Ignoring {name}: {reason}.", err=True)

    text = f"Ignored: {reason}."
    return click.option(name, expose_value=False, callback=notice, help=text, is_flag=is_flag)


def address(text: str, required: bool = False) -> Callable[[Command], Command]:
    return click.option("--address", required=required, callback=checked(_address), help=text)


def host(text: str) -> Callable[[Command], Command]:
    return click.option("--host", "ip", metavar="HOST", callback=checked(_node_ip), help=text)


cpu_num = click.option(
    "--cpu_num",
    "--cpu-num",
    type=click.IntRange(0, 10**6),
    help="Actors that this machine may hold. Default: one for each core.",
)
gpu = click.option(
    "--gpu",
    default="",
    callback=checked(_gpu_list),
    help="GPUs to offer, such as 0,1. They count within CUDA_VISIBLE_DEVICES.",
)
block = click.option(
    "--block", is_flag=True, help="Stay in the foreground, and stop the node on SIGTERM or Ctrl-C."
)
log_ports = ignored("--log_server_port_range", "`xparl logs` needs no port of its own")

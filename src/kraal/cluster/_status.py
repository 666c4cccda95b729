"""What `xparl status` reports."""

from typing import NamedTuple

from kraal._text import as_text
from kraal.remote import ClusterError
from kraal.remote._ray.gcs import Head, Node


class Survey(NamedTuple):
    address: str
    nodes: list[Node]
    error: str | None = None  # why there are no nodes


def survey(address: str) -> Survey:
    try:
        return Survey(address, Head(address, check_versions=False).nodes())
    except ClusterError as error:
        return Survey(address, [], str(error))


def as_json(cluster: Survey) -> dict[str, object]:
    if cluster.error:
        return {"address": cluster.address, "error": cluster.error, "nodes": []}
    rows = [
        {"host": node.host, "ip": node.ip, "head": node.head, **_counts([node])}
        for node in cluster.nodes
    ]
    return {"address": cluster.address, **_counts(cluster.nodes), "nodes": rows}


def describe(cluster: Survey) -> str:
    if cluster.error:
        return cluster.error
    names = [_name(node) for node in cluster.nodes]
    width = max(map(len, names), default=0)
    lines = [f"Cluster {cluster.address}: {_usage(cluster.nodes)}"]
    for name, node in zip(names, cluster.nodes, strict=True):
        lines.append(f"  {name:<{width}}  {_usage([node])}")
    return "\n".join(lines)


def _name(node: Node) -> str:
    about = f"{node.ip}, head" if node.head else node.ip
    return f"{as_text(node.host)} ({about})"


def _counts(nodes: list[Node]) -> dict[str, int]:
    return {
        "cpus_used": sum(node.cpus_used for node in nodes),
        "cpus_vacant": sum(node.cpus - node.cpus_used for node in nodes),
        "gpus_used": sum(node.gpus_used for node in nodes),
        "gpus_vacant": sum(node.gpus - node.gpus_used for node in nodes),
    }


def _usage(nodes: list[Node]) -> str:
    text = (
        "CPUs {cpus_used} used, {cpus_vacant} vacant; GPUs {gpus_used} used, {gpus_vacant} vacant"
    )
    return text.format_map(_counts(nodes))

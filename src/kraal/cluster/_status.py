"""What `xparl status` reports."""

from typing import Any

from kraal.cluster._overview import as_text
from kraal.remote import ClusterError
from kraal.remote._ray.gcs import Head

_COUNTS = ("cpus_used", "cpus_vacant", "gpus_used", "gpus_vacant")


def survey(address: str) -> dict[str, Any]:
    """One cluster's nodes and totals, or the reason why they cannot be had."""
    try:
        nodes = Head(address, check_versions=False).nodes()
    except ClusterError as error:
        return {"address": address, "error": str(error), "nodes": []}
    rows: list[dict[str, Any]] = [
        {
            "host": node.host,
            "ip": node.ip,
            "head": node.head,
            "cpus_used": node.cpus_used,
            "cpus_vacant": node.cpus - node.cpus_used,
            "gpus_used": node.gpus_used,
            "gpus_vacant": node.gpus - node.gpus_used,
        }
        for node in nodes
    ]
    totals = {count: sum(row[count] for row in rows) for count in _COUNTS}
    return {"address": address, **totals, "nodes": rows}


def describe(cluster: dict[str, Any]) -> str:
    if "error" in cluster:
        return str(cluster["error"])
    names = [
        f"{as_text(node['host'])} ({node['ip']}{', head' if node['head'] else ''})"
        for node in cluster["nodes"]
    ]
    width = max(map(len, names), default=0)
    lines = [f"Cluster {cluster['address']}: {_usage(cluster)}"]
    lines += [
        f"  {name:<{width}}  {_usage(node)}"
        for name, node in zip(names, cluster["nodes"], strict=True)
    ]
    return "\n".join(lines)


def _usage(row: dict[str, Any]) -> str:
    return "CPUs {} used, {} vacant; GPUs {} used, {} vacant".format(*(row[c] for c in _COUNTS))

"""A cluster's nodes, programs, training runs and actors, for the monitor page and `xparl logs`."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import click

from kraal.remote import ClusterError
from kraal.remote._ray import board
from kraal.remote._ray.gcs import Head, Node
from kraal.remote._ray.settings import TIMEOUT_S

_ENDED_PROGRAMS = 5  # shown, as are all that are running
_ENDED_ACTORS = 50  # of each program


class Actor(NamedTuple):
    id: str
    name: str
    state: str  # "waiting", "running", "ended" or "lost"
    host: str
    pid: int
    output: list[str]


class Program(NamedTuple):
    command: str
    host: str
    pid: int
    running: bool
    runs: dict[str, dict[str, Any]]  # the figures of each, by name
    actors: list[Actor]


class Overview(NamedTuple):
    address: str
    nodes: list[tuple[Node, dict[str, float] | None]]  # each with its load, once that is known
    programs: list[Program]


def overview(head: Head) -> Overview:
    nodes = head.nodes()
    try:
        usage = head.board.read(board.usage_key(node.id) for node in nodes)
        programs = _programs(head)
    except Exception as error:
        raise ClusterError(f"The cluster at {head.address} has stopped answering.") from error
    loads = [(node, usage.get(board.usage_key(node.id))) for node in nodes]
    return Overview(head.address, loads, programs)


def _programs(head: Head) -> list[Program]:
    client = head.client
    hosts = {
        node.node_manager_address: node.node_manager_hostname
        for node in client.get_all_node_info(timeout=TIMEOUT_S).values()
    }
    jobs = client.get_all_job_info(
        skip_submission_job_info_field=True, skip_is_running_tasks_field=True, timeout=TIMEOUT_S
    )

    async def all_actors() -> Any:  # Ray has no blocking form of this call
        return await client.async_get_all_actor_info(timeout=TIMEOUT_S)

    by_job = defaultdict(list)
    for row in asyncio.run(all_actors()).values():
        by_job[row.job_id].append(row)

    programs = []
    for job in _recent(jobs.values(), lambda job: job.is_dead, _ENDED_PROGRAMS):
        job_id, ip = job.job_id.hex(), job.driver_address.ip_address
        rows = _recent(by_job[job.job_id], lambda row: row.state == row.DEAD, _ENDED_ACTORS)
        keys = [board.output_key(job_id, row.address.ip_address, row.pid) for row in rows]
        posts = head.board.read([board.runs_key(job_id), *keys])
        actors = [
            Actor(
                id=row.actor_id.hex(),
                name=as_text(row.labels.get(board.CLASS_LABEL, row.class_name)),
                state=_state(row),
                host=as_text(hosts.get(row.address.ip_address, "")),
                pid=row.pid,
                output=[*map(as_text, posts.get(key, []))],
            )
            for row, key in zip(rows, keys, strict=True)
        ]
        runs = {} if job.is_dead else posts.get(board.runs_key(job_id), {})
        command, host = as_text(job.entrypoint), as_text(hosts.get(ip, ip))
        programs.append(Program(command, host, job.driver_pid, not job.is_dead, runs, actors))
    return programs


def _recent(rows: Iterable[Any], ended: Callable[[Any], bool], most_ended: int) -> list[Any]:
    """All that are going on, the oldest first, and then the last to have ended."""
    rows = sorted(rows, key=lambda row: (row.start_time, row.timestamp))
    over = sorted(filter(ended, rows), key=lambda row: row.end_time, reverse=True)
    return [*(row for row in rows if not ended(row)), *over[:most_ended]]


def _state(row: Any) -> str:
    if row.state != row.DEAD:
        return "running" if row.state == row.ALIVE else "waiting"
    cause = row.death_cause.actor_died_error_context
    if cause.reason in (cause.OUT_OF_SCOPE, cause.RAY_KILL, cause.REF_DELETED, cause.OWNER_DIED):
        return "ended"
    return "ended" if "INTENDED_" in cause.error_message else "lost"


def as_text(text: str) -> str:
    """Drop colours, and spell out the other characters that would steer a terminal or a page."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in click.unstyle(text)
    )


def describe_output(programs: list[Program], which: str | None, lines: int) -> str:
    """The last lines of each actor, or of those whose class or process id is `which`."""
    text = []
    for program in programs:
        actors = [actor for actor in program.actors if which in (None, actor.name, str(actor.pid))]
        if actors:
            state = "running" if program.running else "ended"
            text.append(f"{program.command} (pid {program.pid} on {program.host}, {state})")
        for actor in actors:
            place = f"pid {actor.pid} on {actor.host}, " if actor.pid else ""
            text.append(f"  {actor.name} ({place}{actor.state})")
            text += [f"    {line}" for line in actor.output[-lines:]]
    return "\n".join(text)

"""A cluster's nodes, programs, training runs and actors, for the monitor page and `xparl logs`."""

import time
from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from kraal._text import as_lines, as_text
from kraal.remote import ClusterError
from kraal.remote._ray import board
from kraal.remote._ray.gcs import Head, Node
from kraal.remote._ray.settings import TIMEOUT_S
from kraal.remote._status import RunStatus

if TYPE_CHECKING:
    from ray.core.generated.gcs_pb2 import ActorTableData, GcsNodeInfo, JobTableData

# All that is still going is shown. Of what has ended well, these many are, and as many again of
# what has not, so that no number of good ends pushes a bad one out of view.
_ENDED_PROGRAMS = 5
_ENDED_ACTORS = 50  # of each program
_ENDED_NODES = 20

_SILENCE_S = 10  # a run reports every two seconds


class Actor(NamedTuple):
    id: str
    name: str
    state: str  # "waiting", "running", "ended", "failed" or "lost"
    place: str  # empty while it waits for a slot
    pid: int
    error: list[str]  # the lines of the last that it raised
    output: list[str]


class Program(NamedTuple):
    command: str
    place: str
    state: str  # "running", "finished", "killed" or "failed"
    error: str
    actors: list[Actor]
    earlier_actors: int  # that are left out


class Run(NamedTuple):
    status: RunStatus
    program_id: str
    age_s: float  # of its last report

    @property
    def is_silent(self) -> bool:
        return self.status.state == "running" and self.age_s > _SILENCE_S

    @property
    def left_s(self) -> float | None:
        status = self.status
        if status.state != "running" or self.is_silent or not status.steps_per_second:
            return None
        return max(status.total_steps - status.steps, 0) / status.steps_per_second


class EndedNode(NamedTuple):
    host: str
    ip: str
    state: str  # "stopped" or "lost"
    age_s: float


class Overview(NamedTuple):
    address: str
    nodes: list[tuple[Node, board.Load | None]]  # each with its load, once that is known
    ended_nodes: list[EndedNode]
    runs: list[Run]
    programs: list[Program]
    earlier_programs: int  # that are left out


def overview(head: Head) -> Overview:
    nodes = head.nodes()
    try:
        loads = head.board.read(board.LOAD, [node.id for node in nodes])
        all_nodes = list(head.client.get_all_node_info(timeout=TIMEOUT_S).values())
        jobs = head.client.get_all_job_info(
            skip_submission_job_info_field=True, skip_is_running_tasks_field=True, timeout=TIMEOUT_S
        )
        jobs_by_id = {job.job_id.hex(): job for job in jobs.values()}
        runs = _runs(head.board, jobs_by_id)
        hosts = {node.node_manager_address: node.node_manager_hostname for node in all_nodes}
        programs = _programs(head.board, jobs_by_id, runs, hosts)
        ended_nodes = _ended_nodes(head.board, all_nodes)
    except Exception as error:
        raise ClusterError(f"The cluster at {head.address} has stopped answering.") from error
    loaded = [(node, board.Load(*loads[node.id]) if node.id in loads else None) for node in nodes]
    return Overview(head.address, loaded, ended_nodes, runs, programs, len(jobs) - len(programs))


def _ended_nodes(posts: board.Board, nodes: "list[GcsNodeInfo]") -> list[EndedNode]:
    """A node that only served a program has no slots, and is of no interest once it has ended."""
    ended = {node.node_id.hex(): node for node in nodes if node.state == node.DEAD}
    stopped = posts.read(board.STOPPED, ended)
    rows = [
        EndedNode(
            host=node.node_manager_hostname,
            ip=node.node_manager_address,
            state="stopped" if node_id in stopped else "lost",
            age_s=time.time() - node.end_time_ms / 1000,
        )
        for node_id, node in ended.items()
        if node.resources_total.get("CPU") or node.resources_total.get("GPU")
    ]
    rows.sort(key=lambda row: row.age_s)
    lost = [row for row in rows if row.state == "lost"]
    return lost[:_ENDED_NODES] + [row for row in rows if row.state != "lost"][:_ENDED_NODES]


def _runs(posts: board.Board, jobs: "dict[str, JobTableData]") -> list[Run]:
    """Those that are going on, by folder, and then the last to have ended."""
    runs = []
    for report in posts.read(board.RUN, posts.ids(board.RUN)).values():
        status, job = RunStatus(**report["status"]), jobs.get(report["program"])
        if status.state == "running" and job is not None and job.is_dead:
            status.state, status.reason = "killed", "its program ended without a word"
        runs.append(Run(status, report["program"], max(time.time() - report["time"], 0)))
    going = [run for run in runs if run.status.state == "running"]
    ended = [run for run in runs if run.status.state != "running"]
    going.sort(key=lambda run: run.status.folder)
    ended.sort(key=lambda run: run.age_s)
    return going + ended


def _programs(
    posts: board.Board, jobs: "dict[str, JobTableData]", runs: list[Run], hosts: dict[str, str]
) -> list[Program]:
    endings = posts.read(board.ENDING, jobs)
    last_runs = {run.program_id: run for run in reversed(runs)}
    raised = set(posts.ids(board.ERROR))
    rows_by_job = defaultdict(list)
    for row in posts.actors():
        rows_by_job[row.job_id.hex()].append(row)

    states, well = {}, {}
    for job_id, job in jobs.items():
        states[job_id] = _program_state(job, endings.get(job_id), last_runs.get(job_id))
        actor_states = {_actor_state(row, raised) for row in rows_by_job[job_id]}
        well[job_id] = states[job_id] == "finished" and actor_states <= {"ended"}

    programs = []
    for job_id in _shown(
        jobs, {each for each in jobs if jobs[each].is_dead}, well, _ENDED_PROGRAMS
    ):
        job, rows = jobs[job_id], rows_by_job[job_id]
        actors = _actors(posts, rows, raised, hosts)
        ip = job.driver_address.ip_address
        program = Program(
            command=as_text(job.entrypoint),
            place=as_text(f"pid {job.driver_pid} on {hosts.get(ip, ip)}"),
            state=states[job_id],
            error=endings.get(job_id, ""),
            actors=actors,
            earlier_actors=len(rows) - len(actors),
        )
        programs.append(program)
    return programs


def _actors(
    posts: board.Board, rows: "list[ActorTableData]", raised: set[str], hosts: dict[str, str]
) -> list[Actor]:
    by_id = {row.actor_id.hex(): row for row in rows}
    states = {actor_id: _actor_state(row, raised) for actor_id, row in by_id.items()}
    ended = {actor_id for actor_id, row in by_id.items() if row.state == row.DEAD}
    well = {actor_id: state == "ended" for actor_id, state in states.items()}
    shown = _shown(by_id, ended, well, _ENDED_ACTORS)
    errors, output = posts.read(board.ERROR, shown), posts.read(board.OUTPUT, shown)
    actors = []
    for actor_id in shown:
        row = by_id[actor_id]
        host = hosts.get(row.address.ip_address, "")
        actor = Actor(
            id=actor_id,
            name=as_text(row.labels.get(board.CLASS_LABEL, row.class_name)),
            state=states[actor_id],
            place=as_text(f"pid {row.pid} on {host}") if row.pid else "",
            pid=row.pid,
            error=as_lines(errors.get(actor_id, "")),
            output=[as_text(line) for line in output.get(actor_id, [])],
        )
        actors.append(actor)
    return actors


def _shown(
    rows: "dict[str, JobTableData] | dict[str, ActorTableData]",
    ended: set[str],
    ended_well: dict[str, bool],
    limit: int,
) -> list[str]:
    """The ids of all that are going on, then of the last bad ends, then of the last good ones."""
    going = sorted(rows.keys() - ended, key=lambda each: (rows[each].start_time, each))
    latest_first = sorted(ended, key=lambda each: (rows[each].end_time, each), reverse=True)
    bad = [each for each in latest_first if not ended_well[each]]
    good = [each for each in latest_first if ended_well[each]]
    return going + bad[:limit] + good[:limit]


def _program_state(job: "JobTableData", error: str | None, last_run: Run | None) -> str:
    """`error` is what the program posted as it left, which one that was killed could not do."""
    if not job.is_dead:
        return "running"
    if error is None:
        return "killed"
    if error:
        return "failed"
    return last_run.status.state if last_run else "finished"


def _actor_state(row: "ActorTableData", raised: set[str]) -> str:
    if row.state != row.DEAD:
        return "running" if row.state == row.ALIVE else "waiting"
    cause = row.death_cause.actor_died_error_context
    by_its_program = (cause.OUT_OF_SCOPE, cause.RAY_KILL, cause.REF_DELETED, cause.OWNER_DIED)
    if cause.reason not in by_its_program and "INTENDED_" not in cause.error_message:
        return "lost"
    return "failed" if row.actor_id.hex() in raised else "ended"


def describe_output(programs: list[Program], which: str | None, lines: int) -> str:
    """The last lines and error of each actor, or of those whose class or process id is `which`."""
    text = []
    for program in programs:
        actors = [actor for actor in program.actors if which in (None, actor.name, str(actor.pid))]
        if actors:
            text.append(f"{program.command} ({program.place}, {program.state})")
        for actor in actors:
            about = f"{actor.place}, {actor.state}" if actor.place else actor.state
            text.append(f"  {actor.name} ({about})")
            text += [f"    {line}" for line in actor.output[-lines:] + actor.error]
        if program.earlier_actors and which is None:
            text.append(f"  {program.earlier_actors} earlier actors are not shown.")
    return "\n".join(text)

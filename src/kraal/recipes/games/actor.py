"""A game's actor. It decides who sits where, plays every seat, and records those that learn."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from kraal._types import Report, StateDict, Weights
from kraal.collect.columns import Columns
from kraal.collect.record import Unroll
from kraal.collect.setup import ActorSetup
from kraal.collect.stopwatch import Stopwatch
from kraal.envs import Spaces
from kraal.envs._games import Finish, GameEnvs, Outcome
from kraal.envs._spaces import Game
from kraal.models.dense_policy import DenseAgent, is_dense
from kraal.policies.players import player_for
from kraal.recipes.games.seating import CURRENT, Result, Seating, Seatings


class Brief(NamedTuple):
    """What a game's actors are told besides their set-up."""

    game: Game
    trained: list[str]  # the names of the sides that learn
    frozen: Mapping[str, object]  # "random", a function or a policy, for sides without a network
    opponents: Mapping[str, object]  # likewise, by name; the score is measured against these
    column_steps: int
    make_network: Callable[[Any, Spaces, Any], Any] | None  # None if every side's is dense


class Played(NamedTuple):
    unrolls: dict[str, Unroll]  # by side
    moves: int  # of all agents, whether or not they learn
    results: list[Result]


class GameActor:
    """Its weights are named `PLAYER/SIDE/...`. A player is CURRENT, or a snapshot's number."""

    def __init__(self, setup: ActorSetup, brief: Brief) -> None:
        settings, game = setup.settings, brief.game
        self._setup, self._brief, self._sides = setup, brief, game.sides
        self._rng, self._stopwatch = np.random.default_rng(setup.seed), Stopwatch()
        seed = int(self._rng.integers(2**63))
        self._envs = GameEnvs(setup.env, game, settings.env_num, seed, settings.deterministic)
        fixed = {**brief.frozen, **{f"opponent {k}": v for k, v in brief.opponents.items()}}
        self._fixed = {name: player_for(each, sample=True) for name, each in fixed.items()}
        self._seatings = Seatings(game, brief.trained, [*brief.frozen], [*brief.opponents])
        self._weights: dict[str, Weights] = {}  # by "PLAYER/SIDE"
        self._agents: dict[str, Any] = {}
        self._spare: list[list[Any]] = [[] for _ in game.sides]
        self._snapshot: str | None = None  # for the games that start from now on
        self._start_afresh()

    def _start_afresh(self) -> None:
        copies, brief, gamma = len(self._envs.tables), self._brief, self._setup.settings.gamma
        rows = [copies * len(side.agents) for side in self._sides]
        self._columns = [
            Columns(side.spaces, count, brief.column_steps, gamma)
            for side, count in zip(self._sides, rows, strict=True)
        ]
        self._states: list[np.ndarray | None] = [None] * len(rows)  # of each side's memory
        self._last_actions = [
            np.zeros(count, side.spaces.action_type)
            for side, count in zip(self._sides, rows, strict=True)
        ]
        self._seating = [self._seatings.next(None) for _ in range(copies)]

    def set_weights(self, weights: Weights) -> None:
        """Games that are under way keep the snapshots that they began with."""
        groups: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
        for key, array in weights.items():
            player, side, name = key.split("/", 2)
            groups[f"{player}/{side}"][name] = array
        self._snapshot = next((p for key in groups if (p := key.split("/")[0]) != CURRENT), None)
        in_use = {player for seating in self._seating for player in seating.players}
        self._weights = {
            k: v for k, v in self._weights.items() if k.split("/")[0] in in_use
        } | groups
        for key in [key for key in self._agents if key in groups or key not in self._weights]:
            index = [side.name for side in self._sides].index(key.split("/")[1])
            self._spare[index].append(self._agents.pop(key))

    def _agent(self, player: str, side: int) -> Any:
        if (key := f"{player}/{self._sides[side].name}") not in self._agents:
            spare = self._spare[side]
            self._agents[key] = spare.pop() if spare else self._new_agent(self._sides[side].spaces)
            self._agents[key].set_weights(self._weights[key])
        return self._agents[key]

    def _new_agent(self, spaces: Spaces) -> Any:
        settings, encoder = self._setup.settings, self._setup.encoder
        if self._brief.make_network is None or is_dense(spaces, encoder, settings.core):
            return DenseAgent(spaces)
        from kraal.models.agent import NetworkCopy  # it imports PyTorch

        return NetworkCopy(self._brief.make_network(settings, spaces, encoder))

    def sample(self) -> Played:
        """Play until each agent has made about `sample_batch_steps` moves."""
        game, envs, moves, results = self._brief.game, self._envs, 0, list[Result]()
        steps = self._setup.settings.sample_batch_steps * (len(game.agents) if game.turns else 1)
        for _ in range(steps):
            with self._stopwatch("inference"):
                actions = self._choose()
            moves += sum(map(len, actions))
            with self._stopwatch("environment"):
                outcomes, finishes = envs.step(actions)
            self._record(outcomes)
            results += map(self._finish, finishes)
        taken = {
            side.name: each.take() for side, each in zip(self._sides, self._columns, strict=True)
        }
        return Played({name: each for name, each in taken.items() if each}, moves, results)

    def _choose(self) -> list[list[Any]]:
        envs = self._envs
        actions: list[list[Any]] = [[None] * len(turns) for turns in envs.moving]
        asked: dict[tuple[str, int], list[tuple[int, int, int]]] = defaultdict(list)
        for copy, turns in enumerate(envs.moving):
            for position, turn in enumerate(turns):
                player, (side, row) = (
                    self._seating[copy].players[turn.seat],
                    envs.place(copy, turn.seat),
                )
                if player in self._fixed:
                    action = self._fixed[player].act(envs.tables[copy], turn, self._rng)
                    actions[copy][position] = envs.actions(side).encode(action, clip=True)
                else:
                    asked[player, side].append((copy, position, row))
        for (player, side), seats in asked.items():
            chosen = self._act(player, side, seats)
            for (copy, position, _), action in zip(seats, chosen, strict=True):
                actions[copy][position] = action
        return actions

    def _act(self, player: str, side: int, seats: list[tuple[int, int, int]]) -> np.ndarray:
        agent, every_obs = self._agent(player, side), self._envs.obs(side)
        if (states := self._states[side]) is None:
            states = self._states[side] = agent.initial_state(len(every_obs))
        rows = np.array([row for *_, row in seats])
        obs, before = every_obs[rows], states[rows]
        actions, extras, after = agent.act(obs, before, self._rng)
        if before.size:  # `observe` completes it, once the reward is known
            states[rows, : after.shape[1]], self._last_actions[side][rows] = after, actions
        if self._learns(player, side):
            kept = np.array([self._seating[copy].teaches for copy, *_ in seats])
            arrays = rows, obs, before, actions, extras["behaviour_logits"]
            self._columns[side].add_actions(*(each[kept] for each in arrays))
        return actions

    def _learns(self, player: str, side: int) -> bool:
        return player == CURRENT and self._sides[side].name in self._brief.trained

    def _record(self, outcomes: list[Outcome]) -> None:
        remembered: dict[tuple[str, int], list[tuple[int, float, bool]]] = defaultdict(list)
        for copy, seat, reward, terminated, truncated, obs in outcomes:
            seating, (side, row) = self._seating[copy], self._envs.place(copy, seat)
            player, states = seating.players[seat], self._states[side]
            if self._learns(player, side) and seating.teaches:
                self._columns[side].add_outcome(row, reward, terminated, truncated, obs)
            if states is not None and states.size and player not in self._fixed:
                remembered[player, side].append((row, reward, terminated or truncated))
        for (player, side), found in remembered.items():
            rows, rewards, dones = map(np.array, zip(*found, strict=True))
            agent, states = self._agent(player, side), self._states[side]
            assert states is not None
            core_state = states[rows, : agent.network.memory.core_size]
            actions = self._last_actions[side][rows]
            states[rows] = agent.observe(core_state, actions, rewards.astype(np.float32), dones)

    def _finish(self, finish: Finish) -> Result:
        seating = self._seating[finish.copy]
        for name in self._fixed.keys() & seating.players:
            self._fixed[name].reset(self._envs.tables[finish.copy])
        self._seating[finish.copy] = self._seatings.next(self._snapshot)
        return Result(finish.copy, seating.camp, seating.against, *finish[1:])

    def get_metrics(self) -> Report:
        """The learner makes the scores from the results."""
        return {"seconds": self._stopwatch.take()}

    def get_state(self) -> StateDict:
        snapshots = {k: dict(v) for k, v in self._weights.items() if k.split("/")[0] != CURRENT}
        return {
            "envs": self._envs.get_state(),
            "rng": self._rng.bit_generator.state,
            "columns": [each.get_state() for each in self._columns],
            "memories": [None if each is None else each.copy() for each in self._states],
            "last_actions": [each.copy() for each in self._last_actions],
            "seating": list(self._seating),
            "games": self._seatings.games,
            "snapshots": snapshots,
        }

    def set_state(self, state: StateDict) -> bool:
        self._rng.bit_generator.state, self._seatings.games = state["rng"], state["games"]
        if not self._envs.set_state(state["envs"]):
            self._start_afresh()
            return False
        for columns, stored in zip(self._columns, state["columns"], strict=True):
            columns.set_state(stored)
        self._states = [None if each is None else each.copy() for each in state["memories"]]
        self._last_actions = [each.copy() for each in state["last_actions"]]
        self._seating = [Seating(*each) for each in state["seating"]]
        self._weights |= state["snapshots"]
        return True

    def close(self) -> None:
        self._envs.close()

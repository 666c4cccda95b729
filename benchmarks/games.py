"""Self-play and several policies with the default settings, judged from outside.

    python benchmarks/games.py [--seeds 0 1 2] [--out FOLDER] TASK ...

Tic-tac-toe is searched in full, for any line of perfect play that beats the greedy policy. Connect
Four meets OpenSpiel's MCTS, and poker is judged by OpenSpiel's exact exploitability. Beyond
Kraal's extras, the tasks need open_spiel and shimmy.
"""

import argparse
import contextlib
import functools
import io
import os
from pathlib import Path

import numpy as np
import pyspiel
from open_spiel.python.algorithms import exploitability
from open_spiel.python.policy import TabularPolicy
from pettingzoo.classic import connect_four_v3, tictactoe_v3

import kraal

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def after(board, cell):
    """A board is +1 for the player to move, and -1 for the other."""
    return tuple(-1 if index == cell else -mark for index, mark in enumerate(board))


def free_cells(board):
    lost = any(board[a] == board[b] == board[c] == -1 for a, b, c in LINES)
    return [] if lost else [cell for cell in range(9) if not board[cell]]


@functools.cache
def value(board):
    if any(board[a] == board[b] == board[c] == -1 for a, b, c in LINES):
        return -1
    return max((-value(after(board, cell)) for cell in free_cells(board)), default=0)


def judge_tictactoe(result):
    def outcomes(board, own_turn):
        """Yield the policy's result in every game that perfect play may lead to."""
        cells = free_cells(board)
        if not cells:
            yield value(board) if own_turn else -value(board)
        elif own_turn:
            marks = np.reshape(board, (3, 3))
            planes = np.stack([marks == 1, marks == -1], axis=2).astype(np.int8)
            obs = {"observation": planes, "action_mask": np.int8(np.array(board) == 0)}
            yield from outcomes(after(board, result.policy.act(obs, {})), False)
        else:
            for cell in cells:
                if -value(after(board, cell)) == value(board):
                    yield from outcomes(after(board, cell), True)

    seats = [list(outcomes((0,) * 9, first)) for first in (True, False)]
    return "lines lost: " + " and ".join(f"{each.count(-1)} of {len(each)}" for each in seats)


def judge_connect_four(result):
    game = pyspiel.load_game("connect_four")
    rollouts = pyspiel.RandomRolloutEvaluator(1, 0)
    bot = pyspiel.MCTSBot(game, rollouts, 2.0, 1000, 1000, False, 0, False)

    def mcts(obs, agent):
        own, other = np.moveaxis(obs["observation"], 2, 0)
        marks = ("x", "o") if agent == "player_0" else ("o", "x")
        rows = np.where(own, marks[0], np.where(other, marks[1], "."))
        return bot.step(replayed(game, rows[::-1]))

    found = []
    for name, opponent, count in (("random", "random", 1000), ("MCTS", mcts, 100)):
        scores = kraal.evaluate(result, episodes=count, opponent=opponent)
        found.append(f"{name}: {scores.wins} won, {scores.draws} drawn, {scores.losses} lost")
    return "; ".join(found)


def replayed(game, rows):
    """Find an order of moves that leads to this board, whose first row is the lowest."""

    @functools.cache
    def moves_to(heights):
        if not (count := sum(heights)):
            return ()
        for column, height in enumerate(heights):
            if height and rows[height - 1][column] == "ox"[count % 2]:
                lower = (*heights[:column], height - 1, *heights[column + 1 :])
                if (earlier := moves_to(lower)) is not None:
                    return (*earlier, column)
        return None

    state = game.new_initial_state()
    for column in moves_to(tuple((rows != ".").sum(0).tolist())):
        state.apply_action(column)
    return state


def open_spiel(name):
    from shimmy.openspiel_compatibility import OpenSpielCompatibilityV0

    return OpenSpielCompatibilityV0(game_name=name)


def judge_poker(name, result):
    game, spaces = pyspiel.load_game(name), result.policy.spaces
    table = TabularPolicy(game)
    obs = np.zeros((len(table.states), *spaces.obs_shape), spaces.obs_dtype)
    vectors, masks = spaces.split(obs)
    vectors[:], masks[:] = (
        [each.observation_tensor() for each in table.states],
        table.legal_actions_mask,
    )
    logits = result.policy.outputs(obs)["logits"].astype(np.float64)
    chances = np.exp(logits - logits.max(1, keepdims=True))
    table.action_probability_array = chances / chances.sum(1, keepdims=True)
    return f"exploitability {exploitability.exploitability(game, table):.3f}"


def particles(name):
    import importlib

    return importlib.import_module(f"mpe2.{name}").parallel_env()


def judge_against_chance(result):
    """Opposed sides that move together learn mixed policies, so their actions are drawn."""

    def chance(obs, agent, env):
        return int(rng.integers(env.action_space(agent).n))

    rng, env = np.random.default_rng(0), result.policy._env_options().opened().env_source
    opponent = "random" if result.policy.game.opposed else None
    trained = kraal.evaluate(
        result, episodes=200, opponent=opponent, sample=bool(opponent)
    ).by_policy
    random = kraal.evaluate(chance, env, episodes=200, opponent=opponent).by_policy
    return "; ".join(
        f"{name} {each:.1f}, at random {random[name]:.1f}" for name, each in trained.items()
    )


partial = functools.partial
TASKS = {
    "tictactoe": (tictactoe_v3.env, 500_000, judge_tictactoe),
    "connect-four": (connect_four_v3.env, 3_000_000, judge_connect_four),
    "kuhn": (partial(open_spiel, "kuhn_poker"), 1_000_000, partial(judge_poker, "kuhn_poker")),
    "leduc": (partial(open_spiel, "leduc_poker"), 1_000_000, partial(judge_poker, "leduc_poker")),
    "speaker": (partial(particles, "simple_speaker_listener_v4"), 300_000, judge_against_chance),
    "tag": (partial(particles, "simple_tag_v4"), 400_000, judge_against_chance),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--recipe", choices=["ppo", "impala"], default="ppo")
    parser.add_argument("--steps", type=int, help="In place of the task's own.")
    parser.add_argument("--out", type=Path, default=Path("runs/games"))
    options = parser.parse_args()
    print("| Task | Seed | Steps | CPU time | Rating | Result |")
    print("|---" * 6 + "|")
    for name in options.tasks:
        env, steps, judge = TASKS[name]
        for seed in options.seeds:
            settings = {"total_steps": options.steps or steps, "seed": seed}
            before, folder = sum(os.times()[:4]), options.out / f"{name}-{seed}"
            with contextlib.redirect_stdout(io.StringIO()):
                result = kraal.train(options.recipe, env, run_dir=folder, **settings)
            seconds, rating = sum(os.times()[:4]) - before, result.metrics[-1].get("rating", 0)
            cells = [name, seed, f"{result.steps:,}", f"{seconds:.0f} s", f"{rating:.0f}"]
            print(f"| {' | '.join(map(str, cells))} | {judge(result)} |", flush=True)


if __name__ == "__main__":
    main()

"""Bytes of Ape-X's replay for each stored transition, beside a padded and unpacked layout.

    python benchmarks/apex_replay.py

Workers play with untrained weights, so nearly every episode runs to its time-out.
"""

import argparse
import tracemalloc

from kraal.envs.pathfinding import OBSERVATION_SHAPE
from kraal.pathfinding.curriculum import Level
from kraal.pathfinding.replay import Replay
from kraal.pathfinding.settings import PRESETS, ApexSettings
from kraal.pathfinding.update import QLearning
from kraal.pathfinding.worker import Worker
from kraal.training import ActorSetup

# The convolutions' width does not change what is stored, and at full width they need a GPU.
FORMS = {"default": {}, "dhc": PRESETS["dhc"] | {"hidden_size": 4}}


def measure(form: str, agents: int, steps: int) -> tuple[float, float]:
    """Return allocated bytes for each transition that can be learnt from, and for each action."""
    changes = {"actor_num": 1, "env_num": 4, "max_episode_steps": steps}
    settings = ApexSettings(**FORMS[form] | changes)
    worker = Worker(ActorSetup(settings, None, None, 0, [0]), generation=0)
    worker.set_weights(QLearning(settings, "cpu").policy_weights())
    episodes = []
    while len(episodes) < 5:
        episodes += worker.play([Level(agents, 40)])[1]

    replay = Replay(settings, [0])
    replay.add([episodes.pop()])  # NumPy imports some things on first use
    tracemalloc.start()
    replay.add(episodes)
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    actions = sum(episode.frames[1:].size for episode in episodes)
    return used / sum(episode.transitions for episode in episodes), used / actions


def padded_bytes(largest_team: int) -> int:
    """For each transition, with boolean observations and masks, and 256 half floats of state."""
    channels, height, width = OBSERVATION_SHAPE
    return largest_team * (channels * height * width + largest_team + 2 * 256)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=64, help="length of an episode")
    steps = parser.parse_args().steps
    print("| Form | Agents | Bytes a transition | Bytes an action |\n|---|---|---|---|")
    for form in FORMS:
        for agents in (8, 64):
            transition, action = measure(form, agents, steps)
            print(f"| {form} | {agents} | {transition:,.0f} | {action:,.0f} |")
    print(f"Unpacked and padded to 64 agents, a dhc transition would take {padded_bytes(64):,}.")


if __name__ == "__main__":
    main()

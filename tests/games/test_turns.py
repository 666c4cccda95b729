"""The transitions of scripted games, against ones worked out by hand."""

from functools import partial
from types import SimpleNamespace

import pytest
from mpe2 import simple_speaker_listener_v4, simple_spread_v4, simple_tag_v4

import kraal
from kraal.collect.setup import ActorSetup
from kraal.envs import EnvOptions
from kraal.envs._sides import Rules, describe_game, group_agents
from kraal.models.weights import copy_weights
from kraal.recipes.games.actor import Brief, GameActor
from kraal.recipes.ppo.settings import PpoSettings
from kraal.recipes.ppo.trainer import make_network
from tests.api.tasks import Copy, Leavers
from tests.games import games
from tests.games.games import Scripted

GOES_ON, OUT, LATE = "goes on", "out", "late"


def described(env, self_play=None, **options):
    options = EnvOptions("own", env_source=env, **options)
    return options, describe_game(options, Rules({}, self_play, False))


def transitions(env, moves, **options):
    """Return each player's as (time, reward, ending, the time of what it sees next)."""
    options, spaces = described(env, self_play=False, **options)
    settings = PpoSettings(env_num=1, sample_batch_steps=moves)
    [side] = spaces.game.sides
    brief = Brief(spaces.game, [side.name], {}, {}, column_steps=1, make_network=None)
    actor = GameActor(ActorSetup(settings, options, None, 0, [0]), brief)
    weights = copy_weights(make_network(settings, side.spaces, None))
    actor.set_weights({f"current/{side.name}/{key}": array for key, array in weights.items()})
    played = actor.sample()
    unroll, found = played.unrolls[side.name], [[] for _ in side.agents]
    for row, (time, player) in enumerate(unroll.obs[0].astype(int)):
        ending = LATE if unroll.truncated[0, row] else OUT if unroll.dones[0, row] else GOES_ON
        after = None if ending == OUT else unroll.next_obs()[0, row, 0]
        found[player].append((time, unroll.rewards[0, row], ending, after))
    return found, played.results[0].returns


def check(script, expected, returns, **options):
    found, paid = transitions(partial(Scripted, script, len(expected)), len(script), **options)
    for own, wanted in zip(found, expected, strict=True):
        assert own[: 2 * len(wanted)] == 2 * wanted  # the next game is the same
    assert paid == returns


def test_rewards_between_two_moves_add_up_and_the_last_move_may_be_anothers():
    script = [
        (0, [1, 2], [], []),
        (1, [10, 20], [], []),
        (0, [100, 200], [], []),
        (1, [-5, 5], [0, 1], []),
    ]
    first = [(0, 11, GOES_ON, 2), (2, 95, OUT, None)]
    second = [(1, 220, GOES_ON, 3), (3, 5, OUT, None)]  # the 2 came before it had moved
    check(script, [first, second], [106, 227])


def test_a_player_may_move_twice():
    script = [
        (0, [1, 0], [], []),
        (0, [2, 0], [], []),
        (1, [4, 8], [], []),
        (1, [16, 32], [0, 1], []),
    ]
    first = [(0, 1, GOES_ON, 1), (1, 22, OUT, None)]
    check(script, [first, [(2, 8, GOES_ON, 3), (3, 32, OUT, None)]], [23, 40])


def test_of_three_players_one_may_be_out_early():
    script = [
        (0, [1, 0, 0], [], []),
        (1, [2, 3, 0], [], []),
        (2, [-9, 4, 5], [0], []),
        (1, [0, 6, 7], [], []),
        (2, [0, -1, 1], [1, 2], []),
    ]
    second = [(1, 7, GOES_ON, 3), (3, 5, OUT, None)]
    check(
        script,
        [[(0, -6, OUT, None)], second, [(2, 12, GOES_ON, 4), (4, 1, OUT, None)]],
        [-6, 12, 13],
    )


@pytest.mark.parametrize("by_kraal", [False, True])
def test_a_game_that_times_out_leaves_every_player_its_last_observation(by_kraal):
    late = [] if by_kraal else [0, 1]
    script = [
        (0, [1, 0], [], []),
        (1, [2, 3], [], []),
        (0, [4, 5], [], late),
        (1, [0, 0], [0, 1], []),
    ]
    expected = [[(0, 3, GOES_ON, 2), (2, 4, LATE, 3)], [(1, 8, LATE, 3)]]
    check(script, expected, [7, 8], max_episode_steps=3 if by_kraal else None)


def test_shimmys_poker_is_played_to_its_end_and_pays_each_once():
    shimmy = pytest.importorskip("shimmy.openspiel_compatibility")
    kuhn = partial(shimmy.OpenSpielCompatibilityV0, game_name="kuhn_poker")
    scores = kraal.evaluate(lambda obs: 1, kuhn, episodes=20, opponent=lambda obs: 1)
    assert set(scores.scores) == {-2, 2}  # both bet, and show their cards
    assert set(scores.steps) == {2}


@pytest.mark.parametrize(
    ("env", "sides", "opposed"),
    [
        (games.Nim, ["player"], True),
        (games.UnsignedNim, ["player"], True),
        (games.EachForItself, ["player"], False),
        (simple_tag_v4.parallel_env, ["adversary", "agent"], True),
        (simple_speaker_listener_v4.env, ["speaker", "listener"], False),
        (games.Lopsided, ["player"], True),
        (games.RecallInTurns, ["player"], False),
        (games.Unlike, ["pointer", "steerer"], False),
        (Leavers, ["a", "b", "c"], False),
    ],
)
def test_sides_and_whether_they_are_opposed_are_found(env, sides, opposed):
    game = described(env)[1].game
    assert ([side.name for side in game.sides], game.opposed) == (sides, opposed)


def test_one_agent_and_a_team_of_like_ones_are_no_game():
    assert described(Copy)[1].game is None
    assert described(simple_spread_v4.parallel_env)[1].game is None


def test_agents_are_grouped_by_name_and_spaces_or_as_the_user_says():
    agents, spaces = ["red_0", "red_1", "red_2", "blue 10", "7"], [1, 1, 2, 1, 1]
    assert group_agents(agents, spaces, {}) == {
        "red": [0, 1],
        "red-2": [2],
        "blue": [3],
        "agent": [4],
    }
    assert group_agents(agents, spaces, {"odd": ["*1*", "7"]})["odd"] == [1, 3, 4]
    for chosen, message in [
        ({"all": ["*"]}, "their spaces differ"),
        ({"a": ["red_0"], "b": ["red_[01]"]}, "gives red_0 to a and b"),
        ({"a": ["green*"]}, "its agents are"),
    ]:
        with pytest.raises(ValueError, match=message):
            group_agents(agents, spaces, chosen)


def test_what_cannot_train_says_why(train):
    def nameless():
        return SimpleNamespace(observation_space=games.Unlike().observation_space, agents=["a"])

    with pytest.raises(kraal.SettingsError, match="without possible_agents"):
        train("ppo", nameless)
    with pytest.raises(kraal.SettingsError, match=r"take turns.*kraal train ppo"):
        train("dqn", games.Nim)
    with pytest.raises(kraal.SettingsError, match=r"'pointr' is none of the policies"):
        train("ppo", games.Unlike, frozen={"pointr": "random"})
    with pytest.raises(kraal.SettingsError, match=r"critic_state needs its state"):
        train("ppo", games.Nim, critic_state=True)

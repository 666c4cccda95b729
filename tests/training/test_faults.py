"""The actor pool under faults, on both engines."""

import os
import signal
import time

import pytest

from kraal.store.history import read_history
from kraal.training import RunError
from tests.cluster.support import gone, loopback_cluster, wait_until
from tests.training import counting
from tests.training.support import saved_steps


@pytest.fixture(scope="module", params=["local", "ray"])
def address(request):
    if request.param == "local":
        yield "local"
        return
    with loopback_cluster(cpus=2) as cluster, pytest.MonkeyPatch.context() as patch:
        for name, value in cluster.variables.items():
            patch.setenv(name, value)
        yield cluster.address


@pytest.mark.slow
def test_killed_and_hung_actors_are_named_and_replaced_while_others_go_on(
    address, tmp_path, capsys
):
    faults, victims, others = [signal.SIGSTOP, signal.SIGKILL], [], []

    def on_sample(learner, sample):
        pid = sample.data["pid"]
        if sample.actor == 1:
            others.append((pid, len(victims)))
        elif others and pid not in victims:
            assert len(sample.data["pushes"]) == 1  # a new actor gets the weights, and only once
            if faults:
                victims.append(pid)
                os.kill(pid, faults.pop())
            else:
                learner.run.finished = "actor 0 came back twice"

    counting.train(tmp_path, on_sample, master_address=address, actor_timeout_s=4, total_steps=1e9)
    output = capsys.readouterr().out
    assert f"Actor 0 (pid {victims[0]} " in output
    assert "died and is being replaced" in output
    assert "hung and is being replaced" in output
    assert len({pid for pid, _ in others}) == 1
    assert {1, 2} <= {faults_so_far for _, faults_so_far in others}
    last = read_history(tmp_path)[-1]
    assert (last["actor_restarts"], last["actors_alive"]) == (2, 2)
    assert wait_until(lambda: all(gone(pid) for pid in [*victims, others[0][0]]))


@pytest.mark.slow
def test_a_stop_saves_and_ends_an_actor_that_hangs(address, tmp_path):
    victims = []

    def on_sample(learner, sample):
        victims.append(sample.data["pid"])
        os.kill(victims[0], signal.SIGSTOP)
        signal.raise_signal(signal.SIGTERM)

    outcome = counting.train(
        tmp_path, on_sample, actor_num=1, master_address=address, actor_timeout_s=1e9
    )
    assert (outcome.stopped_by, saved_steps(tmp_path)) == (signal.SIGTERM, 8)
    assert wait_until(lambda: gone(victims[0]))


def test_an_actor_that_always_fails_stops_the_run_with_its_traceback(address, tmp_path):
    with pytest.raises(RunError, match=r"(?s)3 times in a row.*probes.py.*the simulator broke"):
        counting.train(
            tmp_path, env_name="tests.probes:Raises", actor_num=1, master_address=address
        )
    assert (tmp_path / "policy.safetensors").exists()


def test_a_learner_that_raises_frees_its_actors(address, tmp_path):
    def on_sample(learner, sample):
        raise KeyError(sample.data["pid"])

    with pytest.raises(KeyError) as caught:
        counting.train(tmp_path, on_sample, actor_num=1, master_address=address)
    assert wait_until(lambda: gone(caught.value.args[0]))


def test_bad_environment_output_is_named_with_its_actor_and_step(tmp_path):
    with pytest.raises(RunError, match=r"In actor 0, .*NanObs.* step 3 returned .*NaN"):
        counting.train(tmp_path, env_name="tests.probes:NanObs", actor_num=1)


@pytest.mark.slow
def test_a_slow_learner_makes_actors_wait_and_is_blamed(tmp_path, capsys):
    lags, pushes = [], {}

    def on_sample(learner, sample):
        time.sleep(0.05)
        lags.append(learner.count - 1 - sample.version)
        pushes[sample.actor] = sample.data["pushes"]
        learner.stream.publish(learner.policy_weights(), learner.count)

    counting.train(tmp_path, on_sample, actor_num=1, total_steps=8 * 40)
    assert max(lags) <= 2  # one sample in the queue, and one in the actor's hands
    assert pushes[0] == sorted(set(pushes[0]))
    assert pushes[0][-1] >= 37
    assert "The learner holds the run back (learning): learn faster" in capsys.readouterr().out
    assert saved_steps(tmp_path) == 8 * 40

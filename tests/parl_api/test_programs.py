"""Whole programs: PARL's own IMPALA actor beside our application, and training on Paddle."""

import importlib.util
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import impala_config
from kraal.store.folder import read_description
from kraal.store.history import read_history
from tests.cluster.support import loopback_cluster
from tests.parl_api.support import FRAMEWORKS, run

ROOT = Path(impala_config.__file__).parent
PARLS_ACTOR = ROOT.parent / "shared" / "compat" / "actor.py"
APPLICATION = ["actor", "atari_agent", "atari_model", "impala_config", "learner", "train"]
TRAIN = "import sys, train; sys.exit(train.main(train.RECIPE))"

DRIVER = """
    import sys
    import numpy as np
    import parl
    from actor import Actor
    from atari_agent import AtariAgent
    from impala_config import config
    from kraal.envs import Spaces
    from kraal.ops import framework_of

    address, framework, until = sys.argv[1:]
    config = config | {"env_num": 2, "sample_batch_steps": 20}
    parl.connect(address)
    actor = Actor(config)
    agent = AtariAgent.build(config, Spaces((4, 42, 42), 6), seed=0)
    assert framework_of(agent.alg.model) == framework
    actor.set_weights(before := agent.get_weights())

    batch = actor.sample()
    assert {key: value.shape for key, value in batch.items()} == {
        "obs": (40, 4, 42, 42), "behaviour_logits": (40, 6),
        "actions": (40,), "rewards": (40,), "dones": (40,),
    }
    assert batch["obs"].dtype == np.uint8 and batch["obs"].std() > 0
    np.testing.assert_allclose(batch["behaviour_logits"], agent.sample(batch["obs"])[1], atol=1e-5)
    assert np.isfinite(float(agent.learn(batch, 1e-3, -0.01)["total_loss"]))
    weights = agent.get_weights()
    assert (weights["policy_head.weight"] != before["policy_head.weight"]).any()

    weights["policy_head.bias"][0] = 50  # stand still, and so lose quickly
    actor.set_weights(weights)
    assert not actor.sample()["actions"].any()
    if until == "a game ends":
        for _ in range(60):
            actor.sample()
            if metrics := actor.get_metrics():
                break
        assert metrics["episode_rewards"][0] <= -19 and metrics["episode_steps"][0] > 2000, metrics
    print("finished")
"""


def needs(package):
    if not importlib.util.find_spec(package):
        pytest.skip(f"needs {package}")


@pytest.fixture
def app(tmp_path):
    for name in APPLICATION:
        shutil.copy(ROOT / f"{name}.py", tmp_path)
    return tmp_path


@pytest.fixture
def app_with_parls_actor(app):
    needs("gym")
    if not PARLS_ACTOR.exists():
        pytest.skip("../shared, which holds PARL's actor.py, is absent")
    (app / "actor.py").write_bytes(PARLS_ACTOR.read_bytes())
    return app


@pytest.fixture(scope="module", params=["local", "ray"])
def engine(request):
    """An address to connect to, and the variables that a program needs for that."""
    if request.param == "local":
        yield "local", {}
    else:
        with loopback_cluster(cpus=2) as cluster:
            yield cluster.address, cluster.variables


@pytest.mark.slow
def test_parls_actor_samples_takes_weights_and_reports(app_with_parls_actor, engine):
    address, variables = engine
    # Each engine and each framework once. Paddle shows that a cluster's actors get the variable.
    framework, until = ("torch", "a game ends") if address == "local" else ("paddle", "it obeys")
    needs(framework)
    variables = variables | {"PARL_BACKEND": framework}
    assert "finished" in run(app_with_parls_actor, DRIVER, address, framework, until, **variables)


def test_a_folder_added_to_the_path_after_connect_reaches_later_actors(tmp_path, engine):
    for name in "app", "library":
        (tmp_path / name).mkdir()
    (tmp_path / "library" / "late.py").write_text("ANSWER = 42")
    source = """
        import sys
        import parl

        @parl.remote_class
        class Actor:
            def answer(self):
                import late
                return late.ANSWER

        parl.connect(sys.argv[1])
        earlier = Actor()
        sys.path.append("../library")
        print(Actor().answer())
    """
    address, variables = engine
    assert run(tmp_path / "app", source, address, **variables).split()[-1] == "42"


def train(app, **settings):
    settings = {"master_address": "local", "actor_num": 1, "run_dir": "run"} | settings
    run(app, TRAIN, *(f"--{key}={value}" for key, value in settings.items()))
    return read_history(app / "run")[-1]


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.slow
def test_our_learner_trains_from_parls_actor(app_with_parls_actor, framework):
    needs(framework)
    sizes = {"env_num": 2, "sample_batch_steps": 10, "train_batch_size": 40, "total_steps": 400}
    last = train(app_with_parls_actor, framework=framework, learning_starts=0, **sizes)
    assert (last["sample_steps"], last["updates"], last["actor_restarts"]) == (400, 10, 0)
    assert np.isfinite(last["total_loss"]) and last["policy_lag"] < 4


@pytest.mark.slow
def test_paddle_learns_cartpole_and_pytorch_plays_its_policy(app, monkeypatch):
    needs("paddle")
    settings = {"env_name": "CartPole-v1", "target_reward": 200, "seed": 0, "deterministic": True}
    last = train(app, framework="paddle", **settings)
    assert last["mean_episode_rewards"] >= 200  # random play scores about 22

    monkeypatch.setenv("PARL_BACKEND", "torch")
    from actor import Actor

    config = read_description(app / "run").config | {"deterministic": False}
    actor = Actor._original(config | {"env_num": 4, "actor_seed": 0})
    actor.set_weights(load_file(app / "run" / "policy.safetensors"))
    for _ in range(50):
        actor.sample()
    assert np.mean(actor.get_metrics()["episode_rewards"]) > 100

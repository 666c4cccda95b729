"""Model, Algorithm and Agent, on both frameworks."""

import copy
import importlib
from collections import OrderedDict

import numpy as np
import pytest

import parl
from parl.core.agent_base import AgentBase
from parl.core.algorithm_base import AlgorithmBase
from parl.core.model_base import ModelBase
from tests.parl_api.support import (
    FRAMEWORKS,
    assert_same,
    library,
    model_class,
    numpy,
    random_weights,
    tensor,
)


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return request.param


@pytest.fixture
def net(framework):
    return model_class(framework)


def agent_of(model):
    return parl.Agent(parl.Algorithm(model))


def test_module_paths(framework, net):
    assert isinstance(net(), ModelBase)
    for name in ("Agent", "Algorithm"):
        module = importlib.import_module(f"parl.core.{framework}.{name.lower()}")
        assert getattr(module, name) is getattr(parl, name)
    assert issubclass(parl.Agent, AgentBase) and issubclass(parl.Algorithm, AlgorithmBase)


def test_weights_are_copied_in_and_out(net):
    model = net()
    snapshot = model.get_weights()
    assert isinstance(snapshot, OrderedDict)
    assert list(snapshot) == list(model.state_dict()) and "offset" in snapshot
    original, given = copy.deepcopy(snapshot), random_weights(model, 0)
    model.set_weights(given)
    assert_same(snapshot, original)
    for array in (*given.values(), *model.get_weights().values()):
        array[...] = 0
    assert_same(model.get_weights(), random_weights(model, 0))


@pytest.mark.filterwarnings("error")
def test_set_weights_takes_any_array(net):
    model = net()
    given = random_weights(model, 0)
    given["offset"] = given["offset"][::-1]
    given["actor.bias"].flags.writeable = False
    given["actor.weight"] = given["actor.weight"].astype(np.float64)
    model.set_weights(given)
    assert_same(model.get_weights(), given)


def test_wrong_weights_change_nothing(framework, net):
    model = net()
    before, good = model.get_weights(), random_weights(model, 0)
    cases = {
        "shape": net(width=6).get_weights(),
        "extra is not in the model": good | {"extra": np.zeros(1)},
        "offset is missing": {key: a for key, a in good.items() if key != "offset"},
        "Give a dict": list(good.values()),
    }
    for message, weights in cases.items():
        with pytest.raises(RuntimeError if framework == "torch" else AssertionError, match=message):
            model.set_weights(weights)
    assert_same(model.get_weights(), before)


@pytest.mark.parametrize("decay", [0.0, 0.25, 1.0])
def test_sync_blends_parameters_only(framework, net, decay):
    source = net()
    target = copy.deepcopy(source)
    ours, theirs = random_weights(source, 0), random_weights(source, 1)
    source.set_weights(ours)
    target.set_weights(theirs)
    source.sync_weights_to(target, decay)
    assert_same(source.get_weights(), ours)
    source.set_weights(random_weights(source, 2))
    blend = {key: decay * theirs[key] + (1 - decay) * ours[key] for key in ours}
    assert_same(target.get_weights(), blend | {"offset": theirs["offset"]}, 1e-6)
    target(tensor(framework, np.ones((2, 4), np.float32))).sum().backward()
    assert target.hidden.weight.grad is not None and source.hidden.weight.grad is None


def test_sync_refuses_a_wrong_target(net):
    model, other = net(), type("Other", (net,), {})()
    for arguments in [(model,), (other,), (net(), 1.5), (net(), -0.1), (net(width=6),)]:
        with pytest.raises(AssertionError):
            model.sync_weights_to(*arguments)


def test_a_layer_of_the_other_framework_is_refused(framework, net):
    [other] = set(FRAMEWORKS) - {framework}
    with pytest.raises(TypeError, match=f"PARL_BACKEND={other}"):
        net().foreign = library(other).nn.Linear(2, 2)


def test_algorithm_and_agent(net):
    model = net()
    agent = agent_of(model)
    agent.set_weights(weights := random_weights(model, 0))
    for holder in (model, agent.alg, agent):
        assert_same(holder.get_weights(), weights)
    for holder in (agent.alg, agent):
        for method in (holder.learn, holder.predict, holder.sample):
            with pytest.raises(NotImplementedError):
                method()
    assert agent.training
    agent.eval()
    assert not agent.training and not model.hidden.training
    agent.train()
    assert agent.training and model.hidden.training
    for build in (parl.Algorithm, lambda: parl.Algorithm(model.hidden), lambda: parl.Agent(model)):
        with pytest.raises(AssertionError):
            build()


def test_an_algorithm_may_skip_the_constructor(net):
    class Mine(parl.Algorithm):
        def __init__(self, model):
            self.model, self.target = model, net()

    model = net()
    assert_same(parl.Agent(Mine(model)).get_weights(), model.get_weights())


def test_save_and_restore(framework, net, tmp_path):
    agent, other, spare = agent_of(net()), agent_of(net()), net()
    path = tmp_path / "new" / "model.ckpt"
    agent.save(str(path))
    other.restore(str(path))
    assert_same(other.get_weights(), agent.get_weights())
    assert list(library(framework).load(str(path))) == list(agent.get_weights())
    agent.save(path, model=spare)
    agent.restore(path, model=other.alg.model, map_location="cpu")
    assert_same(other.get_weights(), spare.get_weights())
    assert list(path.parent.iterdir()) == [path]


def test_a_failed_save_keeps_the_old_file(framework, net, tmp_path, monkeypatch):
    def fill_the_disk(state, path):
        (tmp_path / path).write_text("half")
        raise OSError("No space left on device")

    agent, path = agent_of(net()), tmp_path / "model"
    agent.save(path)
    before = path.read_bytes()
    monkeypatch.setattr(library(framework), "save", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        agent.save(path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_save_inference_model(tmp_path):
    model, path = model_class("paddle")(), str(tmp_path / "inference")
    agent_of(model).save_inference_model(path, [[None, 4]], ["float32"])
    obs = tensor("paddle", np.arange(8, dtype=np.float32).reshape(2, 4))
    loaded = library("paddle").jit.load(path)
    np.testing.assert_allclose(numpy(loaded(obs)), numpy(model(obs)), rtol=1e-5)
    with pytest.raises(AssertionError, match="one dtype"):
        agent_of(model).save_inference_model(path, [[None, 4]], [])
    with pytest.raises(AssertionError, match="forward"):
        agent_of(parl.core.paddle.Model()).save_inference_model(path, [[None, 4]], ["float32"])
    with pytest.raises(TypeError, match="Paddle"):
        agent_of(model_class("torch")()).save_inference_model(path, [[None, 4]], ["float32"])


def test_base_classes_need_no_framework():
    class Number(ModelBase):
        def __init__(self, value):
            self.value = value

        def forward(self, x):
            return x * self.value

        def get_weights(self):
            return self.value

        def set_weights(self, weights):
            self.value = weights

    algorithm = AlgorithmBase()
    algorithm.one, algorithm.rate, algorithm.deep = Number(1), 0.1, [[Number(0)]]
    algorithm.pair, algorithm.named = (Number(2), "x", Number(3)), {"a": Number(4), "b": None}
    agent = AgentBase(algorithm)
    assert agent.get_weights() == {"one": 1, "pair": [2, 3], "named": {"a": 4}}
    agent.set_weights(new := {"one": 5, "pair": [6, 7], "named": {"a": 8}})
    for wrong in ({"one": 0}, new | {"one": 0, "pair": [0]}, new | {"named": {"z": 0}}):
        with pytest.raises(AssertionError):
            agent.set_weights(wrong)
    assert agent.get_weights() == new and algorithm.one(2) == 10

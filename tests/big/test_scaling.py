"""Defaults that follow the machine."""

import pytest

import impala_config
from kraal.recipes.impala import MACHINE_SETTINGS, schema_for

SMALL = {"actor_num": 4, "env_num": 4, "sample_batch_steps": 20, "train_batch_size": 160}
SMALL = impala_config.config | SMALL | {"lr_scheduler": [(0, 2e-3)], "device": "cpu"}
SCHEMA = schema_for(SMALL)


def sizes(defaults=SMALL, schema=SCHEMA, **chosen):
    settings = schema(**schema.fit_defaults(defaults, chosen) | chosen)
    assert not [*settings.problems(None)]
    keys = ("actor_num", "env_num", "learner_threads", "train_batch_size")
    return *(getattr(settings, key) for key in keys), settings.lr_scheduler[0][1]


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({"cores": 4}, (4, 4, 1, 160, 2e-3)),
        ({"cores": None}, (4, 4, 1, 160, 2e-3)),
        ({"cores": 16}, (11, 4, 5, 260, 2.5e-3)),
        ({"cores": 16, "device": "cuda"}, (14, 4, 1, 300, 2.7e-3)),
        ({"cores": 64, "device": "cuda"}, (62, 4, 1, 620, 3.9e-3)),
        ({"cores": 64, "actor_num": 2}, (2, 8, 16, 160, 2e-3)),
        ({"cores": 16, "train_batch_size": 80}, (11, 4, 5, 80, 2e-3)),
        ({"cores": 2, "learner_num": 3}, (6, 4, 1, 160, 2e-3)),
    ],
)
def test_sizes_follow_the_machine_and_yield_to_the_user(chosen, expected):
    assert sizes(**chosen) == expected


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_every_machine_gets_settings_that_fit_it(device):
    for cores in range(8, 200):
        for learners in (1, 2):
            actors, _, threads, *_ = sizes(cores=cores, device=device, learner_num=learners)
            assert actors + learners * threads <= cores and actors % learners == 0


def test_a_preset_and_a_released_application_keep_their_sizes():
    preset = SMALL | {"cores": 64} | impala_config.presets["parl"]
    assert sizes(preset)[3:] == (1000, 1e-3)
    old = {k: v for k, v in SMALL.items() if k not in {*MACHINE_SETTINGS, "encoding"}}
    own = old | {"cores": 64}  # a key of the user's
    assert sizes(own, schema_for(own)) == (4, 4, 1, 160, 2e-3)
    (problem,) = schema_for(old)(**old, learner_num=2).problems(None)
    assert "kraal init" in problem.remedy

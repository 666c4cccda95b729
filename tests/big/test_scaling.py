"""Defaults that follow the machine."""

import pytest

from kraal.recipes.impala.settings import PRESETS, ImpalaSettings, atari_config

SMALL = {"actor_num": 4, "env_num": 4, "sample_batch_steps": 20, "train_batch_size": 160}
SMALL = atari_config() | SMALL | {"lr": 2e-3, "device": "cpu"}


def sizes(defaults=SMALL, **chosen):
    settings = ImpalaSettings(**ImpalaSettings.fit_defaults(defaults, chosen) | chosen)
    assert not [*settings.problems(None)]
    keys = ("actor_num", "env_num", "learner_threads", "train_batch_size")
    return *(getattr(settings, key) for key in keys), settings.coefficients(0, 0).lr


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


def test_a_preset_keeps_its_sizes():
    assert sizes(SMALL | {"cores": 64} | PRESETS["parl"])[3:] == (1000, 1e-3)

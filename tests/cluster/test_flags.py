"""Whatever is typed for a flag or an address gets a message, and never a traceback."""

import socket
import sys
import time
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from kraal import remote
from kraal.cli import main as kraal_command
from kraal.cluster.cli import main
from kraal.remote import _addresses
from kraal.remote._ray import launch

NEAR_MISSES = [
    *("", " ", "0", "1", "-1", "80", "8010", "65536", "1e3", "1.5", "nan", "9" * 5000, "\u0663"),
    *("0,1", "0,0", "1,01", "0,,1", "GPU-a", "localhost", "LOCALHOST", "127.0.0.1", "127.0.0.2"),
    *("127.1", "10.1", "0x7f.1", "0.0.0.0", "10.0.0.1", "224.0.0.1", "255.255.255.255", "::1"),
    *("[::1]", "a..b", "a" * 64, "a." * 200, "a\0b", "\udc80", "m\xfcnchen", "ray://a", "http://a"),
]
WORDS = st.sampled_from(NEAR_MISSES) | st.text(max_size=8)
VALUES = WORDS | st.builds("{}:{}".format, WORDS, WORDS | st.just("8010"))
fuzz = settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    """Nothing is looked up, contacted or started."""
    look_up, started = socket.getaddrinfo, []

    def numbers_only(host):
        host = "127.0.0.1" if host.lower() == "localhost" else host
        return look_up(host, 0, socket.AF_INET, flags=socket.AI_NUMERICHOST)[0][4][0]

    def refuse(*arguments):
        raise ConnectionRefusedError

    def start(spec, credentials):
        started.append(spec)
        raise remote.ClusterError(f"would start at {spec.ip}")

    monkeypatch.setenv("KRAAL_HOME", str(tmp_path))
    monkeypatch.setattr(socket, "gethostbyname", numbers_only)
    monkeypatch.setattr(socket, "create_connection", refuse)
    monkeypatch.setattr(_addresses, "of_this_machine", lambda: ["127.0.0.1", "10.0.0.1"])
    monkeypatch.setattr("kraal.cluster._network.check_port_is_free", lambda *arguments: None)
    monkeypatch.setattr(launch, "start", start)
    remote.disconnect()
    return started


@pytest.mark.parametrize(
    ("granted", "asked", "offered"),
    [
        (None, "0,3", ["0", "3"]),
        ("4,6", "1", ["6"]),
        ("GPU-a, GPU-b", "GPU-b,0", ["GPU-b", "GPU-a"]),
        ("4,6", "4", None),
        ("4,6", "GPU-a", None),
        ("", "0", None),
    ],
)
def test_gpus_count_within_those_that_were_granted(offline, granted, asked, offered):
    words, variables = ["start", "--port=8010", f"--gpu={asked}"], {"CUDA_VISIBLE_DEVICES": granted}
    result = CliRunner().invoke(main, words, env=variables)
    if offered:
        assert launch._environ(offline[0]._replace(tls=False), "")[
            "CUDA_VISIBLE_DEVICES"
        ] == ",".join(offered)
    else:
        assert result.exit_code == 2 and "CUDA_VISIBLE_DEVICES" in result.output


def test_a_port_out_of_range_is_a_message_to_training_too(tmp_path):
    words = ["train", "ppo", "--env_name=CartPole-v1", f"--run_dir={tmp_path / 'run'}"]
    result = CliRunner().invoke(kraal_command, [*words, "--master_address=localhost:99999"])
    assert isinstance(result.exception, SystemExit) and "65535" in result.output


def test_a_short_token_is_refused_only_where_others_could_guess_it(offline):
    def output(*flags):
        words = ["start", "--port=8010", *flags]
        return CliRunner().invoke(main, words, env={"KRAAL_TOKEN": "secret"}).output

    assert "too short" in output("--host=10.0.0.1") and not offline
    assert "would start" in output() and "would start" in output("--host=10.0.0.1", "--no_tls")
    assert [spec.tls for spec in offline] == [True, False]


@st.composite
def command_lines(draw):
    name = draw(st.sampled_from(sorted(main.commands)))
    required = {"start": ["--port=8010"], "connect": ["--address=a:1"]}
    words = [name, *required.get(name, [])]
    for option in draw(st.lists(st.sampled_from(main.commands[name].params), max_size=2)):
        flag = option.opts[0]
        words.append(flag if option.is_flag else f"{flag}={draw(VALUES)}")
    return words


@fuzz
@given(command_lines())
def test_any_flags_end_in_a_message(monkeypatch, words):
    impatient = SimpleNamespace(monotonic=time.monotonic, sleep=lambda seconds: sys.exit(1))
    monkeypatch.setattr("kraal.cluster.cli.time", impatient)  # cuts --wait short
    result = CliRunner().invoke(main, words)
    assert isinstance(result.exception, SystemExit | None), result.exception
    assert result.output
    got_past_the_checks = ("would start", "No cluster answers", "No active cluster")
    if result.exit_code == 1:
        assert any(text in result.output for text in got_past_the_checks), result.output


@fuzz
@given(WORDS)
@example("0.0.0.0")
@example("127.0.0.2")
@example("10.1")
@example("")
def test_a_host_is_used_as_given_or_the_change_is_named(host):
    result = CliRunner().invoke(main, ["start", "--port=8010", f"--host={host}"])
    named = host.strip().lower().replace("localhost", "127.0.0.1")
    if not result.output.endswith(f"would start at {named}\n"):
        assert "--host" in result.stderr
    assert result.exit_code == (1 if "would start" in result.output else 2)


@fuzz
@given(VALUES | st.none() | st.integers() | st.binary())
def test_any_address_connects_or_is_refused_with_a_reason(address):
    if str(address).strip() not in ("local", "auto"):
        with pytest.raises((ValueError, TypeError, remote.ClusterError), match="address"):
            remote.connect(address)

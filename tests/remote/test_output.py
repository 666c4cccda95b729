"""How a node reads what its actors print, and how that is shown."""

import pytest

from kraal._text import as_text
from kraal.remote._ray import output
from kraal.remote._status import RunStatus


@pytest.fixture
def file(tmp_path):
    with (tmp_path / "actor.out").open("ab", buffering=0) as file:
        yield file


@pytest.fixture
def tail(file, tmp_path):
    return output.Tail(tmp_path / "actor.out")


def test_lines_are_whole_and_bars_show_their_last_state_however_the_bytes_arrive(file, tail):
    lines = []
    for byte in "你好\u3000世界\r\n\n\r10%\r50%\r100%\n1%\r2%\r".encode():
        file.write(bytes([byte]))
        lines += tail.read()
    assert lines == ["你好\u3000世界", "", "100%"]
    assert output.last_state(tail.unfinished) == "2%"


def test_a_file_is_emptied_as_it_is_read_and_no_line_is_lost(file, tail):
    for number in range(60):
        line = f"{number:0200000}"
        file.write(f"{line}\n".encode())
        assert tail.read() == [line]
        assert tail.path.stat().st_size < 5e6


def test_a_flood_is_cut_with_a_notice_and_its_end_is_kept(file, tail):
    file.write(b"first\n" + (b"x" * 999 + b"\n") * 20_000 + b"last words\n")
    lines = tail.read()
    assert (lines[0], lines[-1]) == ("first", "last words")
    assert sum("were dropped" in line for line in lines) == 1
    assert len(lines) < 3000 and tail.path.stat().st_size == 0


def test_text_stays_as_written_unless_it_would_steer():
    written = "你好\u3000世界\xa0👩\u200d🔬\tשלג"
    assert as_text(written) == written
    assert as_text("\x1b[31mred\x07\u202e\x9b") == "red\\x07\\u202e\\x9b"


def test_a_curve_stays_short_and_spans_the_run():
    status = RunStatus("folder", "ppo", "CartPole-v1", total_steps=10**6)
    for steps in range(1, 20_001):
        status.add_score(steps, 99.0 if steps == 777 else 1.0)
    places = [steps for steps, _ in status.curve]
    assert 50 < len(places) <= 200 and places[0] == 1 and places[-1] == 20_000
    assert places == sorted(places) and status.best_score == 99

import json
import subprocess
import sys

import pytest

from kraal._system import shell
from tests.systems.support import on_windows

WORDS = ["runs\\a", "C:\\my runs\\", '{"a":"b & c"}', "lr=0.1,seed=0", "a&b", "it's", "Ж 学", ""]


@on_windows
def test_cmd_reads_the_words_back():
    words = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))", *WORDS]
    line = " ".join(map(shell.for_cmd, words))
    assert json.loads(subprocess.check_output(line, shell=True)) == WORDS


@pytest.mark.parametrize(
    ("quoting", "word", "quoted"),
    [
        (shell.for_cmd, "C:\\runs\\a", "C:\\runs\\a"),
        (shell.for_cmd, "my runs\\", '"my runs\\\\"'),
        (shell.for_cmd, "%PATH%", '^"^%PATH^%^"'),
        (shell.for_cmd, "a\x1b[2J", '"a\\x1b[2J"'),
        (shell.for_powershell, "$home's", "'$home''s'"),
        (shell.for_powershell, '{"a":1}', "'{\"a\":1}'"),
        (shell.for_powershell_5, '{"a":1}', "'{\\\"a\\\":1}'"),
    ],
)
def test_quoting_for_the_shells_of_windows(quoting, word, quoted):
    assert quoting(word) == quoted

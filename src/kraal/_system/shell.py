"""Commands that are printed for the user to paste."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache


def command(*words: object) -> str:
    """Return one line that a shell reads as these words, and that cannot steer a terminal."""
    quoted = _windows_quoting() if sys.platform == "win32" else for_sh
    return " ".join(quoted(str(word)) for word in words)


def for_sh(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(map(_escaped, word)) + "'"


def _escaped(character: str) -> str:
    if character.isprintable() and character not in "\\'!":
        return character
    return "".join(f"\\{byte:03o}" for byte in os.fsencode(character))


def for_cmd(word: str) -> str:
    """Most words come out in a form that PowerShell reads alike."""
    if _is_plain(word):
        return word
    quoted = _for_program(word)
    # Within quotes, cmd still expands variables, and it takes no backslash for an escape.
    return re.sub('([()%!^"<>&|])', r"^\1", quoted) if re.search('["%!]', word) else quoted


def for_powershell(word: str) -> str:
    """For version 7."""
    return (
        word if _is_plain(word) else "'" + re.sub("(['\u2018-\u201b])", r"\1\1", _shown(word)) + "'"
    )


def for_powershell_5(word: str) -> str:
    """It hands a word's own double quotes to a program as they are, so they need escapes."""
    return for_powershell(re.sub(r'(\\*)"', r'\1\1\\"', word))


def _is_plain(word: str) -> bool:
    return re.fullmatch(r"[\w.:=+/\\-]+", word) is not None


def _for_program(word: str) -> str:
    """Quote as programs on Windows expect. The space makes the library always do so."""
    return '"' + subprocess.list2cmdline([" " + _shown(word)])[2:]


def _shown(word: str) -> str:
    """No shell of Windows' can spell the others, and no name of a file there has any."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in word)


@cache
def _windows_quoting() -> Callable[[str], str]:
    """Windows has several shells, so go by the one that started this program."""
    import psutil

    shells = {
        "cmd": for_cmd,
        "pwsh": for_powershell,
        "powershell": for_powershell_5,
        "bash": for_sh,
    }
    with suppress(psutil.Error, OSError):
        for parent in psutil.Process().parents():
            if quoting := shells.get(parent.name().lower().removesuffix(".exe")):
                return quoting
    return for_cmd

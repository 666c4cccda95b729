"""Commands that are printed for the user to paste."""

import os
import shlex


def command(*words: object) -> str:
    """Return one line that a shell reads as these words, and that cannot steer a terminal."""
    return " ".join(_quoted(str(word)) for word in words)


def _quoted(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(map(_escaped, word)) + "'"


def _escaped(character: str) -> str:
    if character.isprintable() and character not in "\\'!":
        return character
    return "".join(f"\\{byte:03o}" for byte in os.fsencode(character))

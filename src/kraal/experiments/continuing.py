"""Continuing or extending a sweep, so that its new trials are trained as its earlier ones were."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kraal._secrets import without_secrets
from kraal.errors import RunError, SettingsError
from kraal.experiments.groups import INCIDENTAL
from kraal.experiments.plan import Candidate, Plan
from kraal.experiments.runs import SWEEP_FILE, read_trial
from kraal.store import migrations
from kraal.store.folder import CONFIG, Description, read_description
from kraal.store.storage import write_atomically

FORMAT_VERSION = 2
# Varying one of a set may change the fingerprint of another.
_KIN = ({"env", "env_name", "env_kwargs", "wrappers", "preset"}, {"lr", "policy_lr", "critic_lr"})


class Record:
    """`sweep.json`: the shared settings, and for a search its ranges and what it has drawn."""

    def __init__(self, folder: Path, plan: Plan, search: Mapping[str, object]) -> None:
        self._path = folder / SWEEP_FILE
        settings = {k: v for k, v in plan.settings.items() if k not in INCIDENTAL}
        content = {"format_version": FORMAT_VERSION, "recipe": plan.recipe.name}
        content |= {"settings": settings, "search": json.loads(json.dumps(search))}
        self._content = without_secrets(content)
        self.drawn: list[dict[str, Any]] = []
        if self._path.exists():
            try:
                stored = without_secrets(migrations.sweep(json.loads(self._path.read_bytes())))
                self.drawn = list(stored["drawn"])
                # A trial that was stopped early has fallen behind by the metric of that time.
                judged = any(entry["pruned"] for entry in self.drawn)
                changes = _changes(_terms(stored, judged), _terms(self._content, judged))
            except (ValueError, LookupError, TypeError) as error:
                raise RunError(
                    f"{self._path} does not describe a sweep ({error!r}). "
                    "Undo any edits to it, or choose another sweep_dir."
                ) from error
            if changes:
                raise SettingsError(*changes, _remedy(folder))

    def save(self) -> None:
        text = json.dumps(self._content | {"drawn": self.drawn}, indent=2) + "\n"
        write_atomically(self._path, lambda path: path.write_text(text))


def _remedy(folder: Path) -> str:
    return f"Give what the sweep in {folder} had, or choose another sweep_dir"


def _terms(content: Mapping[str, Any], judged: bool) -> dict[str, Any]:
    """Return what may not change. Whether total_steps may is told by the trials themselves."""
    free = () if judged else ("metric", "minimise")
    searched = {f"the search's {k}": v for k, v in dict(content["search"]).items() if k not in free}
    shared = {k: v for k, v in dict(content["settings"]).items() if k != "total_steps"}
    return {"recipe": content["recipe"], **shared, **searched}


def _changes(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    def shown(terms: Mapping[str, object], key: str) -> str:
        return repr(terms[key]) if key in terms else "not given"

    changed = [
        k for k in {**before, **now} if (k in before, before.get(k)) != (k in now, now.get(k))
    ]
    return [f"{key} is {shown(now, key)}, and was {shown(before, key)}" for key in changed]


class _Begun(NamedTuple):
    folder: Path
    run: Description
    noted: dict[str, Any]  # by the sweep

    @property
    def failed(self) -> bool:
        return self.noted.get("state") == "failed"


class Earlier:
    """The trials that a sweep's folder holds already."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        self._folder, self._plan = folder, plan
        self._by_name: dict[str, list[_Begun]] = defaultdict(list)
        for path in sorted(folder.glob(f"*seed=*/{CONFIG}")):
            with suppress(RunError):  # its trial will report that
                begun = _Begun(path.parent, read_description(path.parent), read_trial(path.parent))
                name = path.parent.name.rpartition("seed=")[0].removesuffix(",")
                self._by_name[name].append(begun)
        # The code that all trials share is the same in each, so any one of them can show it.
        every = (begun for trials in self._by_name.values() for begun in trials)
        self._witness = next((begun for begun in every if not begun.failed), None)
        self._usual: dict[str, tuple[object, object]] = {}  # a default today, and as it was

    def fit(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Return them with the defaults that earlier trials had, or raise SettingsError.

        A default may follow total_steps, the machine's cores or the version of Kraal.
        """
        known = [each for each in candidates if each.resolved]
        for candidate in known:
            self._require_comparable(candidate)
            self._usual |= self._drift(candidate)
        return [self._with_earlier_defaults(each) if each.resolved else each for each in candidates]

    def _require_comparable(self, candidate: Candidate) -> None:
        assert candidate.resolved is not None
        fingerprint, total = candidate.resolved.fingerprint, candidate.resolved.settings.total_steps
        own = self._by_name.get(candidate.name, [])
        for begun in own:
            self._require_same_code(begun, fingerprint)
            if (before := begun.run.config.get("total_steps", 0)) > total:
                problem = f"total_steps is {total:,}, and was {before:,}. It may only rise"
                raise SettingsError(problem, _remedy(self._folder))
        if not own and self._witness and "config" not in self._plan.varied:
            varied = {key.partition(".")[0] for key in self._plan.varied}
            for kin in _KIN:
                varied |= kin if varied & kin else set()
            shared = {name: digest for name, digest in fingerprint.items() if name not in varied}
            self._require_same_code(self._witness, shared)

    def _require_same_code(self, begun: _Begun, fingerprint: Mapping[str, str]) -> None:
        before = begun.noted.get("fingerprint", begun.run.fingerprint)
        changed = [
            name for name, digest in fingerprint.items() if before.get(name, digest) != digest
        ]
        if changed and not begun.failed:  # the code of one that failed may well have been mended
            raise SettingsError(
                f"{' and '.join(changed)}: {begun.folder.name} was trained with other code, or "
                "with other arguments for it, and a sweep does not mix the two",
                _remedy(self._folder),
            )

    def _drift(self, candidate: Candidate) -> dict[str, tuple[object, object]]:
        """Return each default that is not what its first trial had, as it is and as it was."""
        if not (own := self._by_name.get(candidate.name)) or candidate.resolved is None:
            return {}
        given = INCIDENTAL | {"total_steps", *self._plan.typed(candidate.arguments)}
        now, before = candidate.resolved.settings.model_dump(mode="json"), own[0].run.config
        return {
            key: (now[key], before[key])
            for key in now.keys() & before.keys() - given
            # Text is left out, since a folder's files must not be able to name code.
            if now[key] != before[key] and isinstance(before[key], int | float | None)
        }

    def _with_earlier_defaults(self, candidate: Candidate) -> Candidate:
        assert candidate.resolved is not None
        drift = self._drift(candidate) if candidate.name in self._by_name else self._usual
        now = candidate.resolved.settings.model_dump(mode="json")
        given = self._plan.typed(candidate.arguments)
        kept = {k: was for k, (today, was) in drift.items() if now[k] == today and k not in given}
        if not kept:
            return candidate
        # Setting one may move the defaults of others.
        return self._with_earlier_defaults(self._plan.with_settings(candidate, kept))

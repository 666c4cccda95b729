"""How a class defined in the main script reaches its actor, without the script running again.

PARL ran the code above the class once more, and programs lean on that. The class travels by value,
after the imports and `register(...)` calls above it. Only if it uses a global that cannot be
pickled does all the code above it run in the actor.
"""

import ast
import importlib
import sys
import threading
import types
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kraal.remote import _pickling

_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_trial = threading.local()
_prepared: set[str] = set()


def reduce_class(cls: type) -> tuple[object, ...]:
    """A recipe for pickle that gives the plain class."""
    path = getattr(sys.modules["__main__"], "__file__", None)
    if cls.__module__ != "__main__" or path is None or getattr(_trial, "running", False):
        return _last, (cls,)
    try:
        statements = ast.parse(Path(path).read_bytes()).body
        index = next(i for i, statement in enumerate(statements) if _defines(statement, cls))
    except (OSError, SyntaxError, ValueError, StopIteration):
        return _last, (cls,)
    above, below = statements[:index], statements[index + 1 :]
    register = _as_function([s for s in above if _is_registration(s)], path)
    if _can_pickle((cls, register)) or not isinstance(statements[index], ast.ClassDef):
        return _last, (_Preparation(path, _imported_modules(above), register), cls)
    kept = statements[: index + 1] + [each for each in below if _is_definition(each)]
    return _run_source, (compile(ast.Module(kept, []), path, "exec"), cls.__qualname__)


def _defines(statement: ast.stmt, cls: type) -> bool:
    return any(isinstance(n, ast.ClassDef) and n.name == cls.__name__ for n in ast.walk(statement))


def _is_definition(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assign):
        with suppress(ValueError, TypeError):
            ast.literal_eval(statement.value)
            return all(isinstance(target, ast.Name) for target in statement.targets)
    return isinstance(statement, _DEFINITIONS)


def _is_registration(statement: ast.stmt) -> bool:
    if not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)):
        return False
    name = ast.unparse(statement.value.func)
    return name.rpartition(".")[2].startswith("register") and not name.startswith("atexit.")


def _imported_modules(statements: list[ast.stmt]) -> list[str]:
    modules = []
    for statement in statements:
        if isinstance(statement, ast.Import):
            modules += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and not statement.level:
            modules += [f"{statement.module}.{alias.name}" for alias in statement.names]
    return modules


def _as_function(statements: list[ast.stmt], path: str) -> Callable[[], None]:
    """A function of the main script, so that the globals that it uses travel with it."""
    module = ast.parse("def register(): pass")
    (function,) = module.body
    assert isinstance(function, ast.FunctionDef)
    function.body += statements
    code = compile(module, path, "exec")
    body = next(item for item in code.co_consts if isinstance(item, types.CodeType))
    return types.FunctionType(body, vars(sys.modules["__main__"]))


def _can_pickle(value: object) -> bool:
    _trial.running = True
    try:
        _pickling.dumps(value)
    except Exception:
        return False
    finally:
        _trial.running = False
    return True


class _Preparation:
    def __init__(self, path: str, modules: list[str], register: Callable[[], None]) -> None:
        self._arguments = path, modules, register

    def __reduce__(self) -> tuple[object, ...]:
        return _prepare, self._arguments


# The rest runs in the actor.


def _last(*values: object) -> object:
    return values[-1]


def _prepare(path: str, modules: list[str], register: Callable[[], None]) -> None:
    if path not in _prepared:
        _prepared.add(path)
        for name in modules:  # "package.name" imports the package, whatever the name is
            with suppress(ImportError):  # if the class needs it, unpickling will say so
                importlib.import_module(name)
        register()


def _run_source(code: types.CodeType, qualname: str) -> object:
    namespace = {"__name__": "__parl_main__", "__file__": code.co_filename}
    exec(code, namespace)
    first, *inner = qualname.split(".")
    cls: object = namespace[first]
    for name in inner:
        cls = getattr(cls, name)
    return cls

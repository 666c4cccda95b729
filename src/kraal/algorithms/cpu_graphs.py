"""Graphs on a CPU, which run an update's kernels without autograd or modules between them.

On a small network those take longer than the kernels do. So an update is recorded once, with its
backward pass and its optimiser, as a flat list of calls on fixed buffers. That needs no compiler.
A graph is used only if it has given the very bits that the update itself gives.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from kraal.algorithms.cpu_kernels import calls_for
from kraal.algorithms.graphs import needs_values

log = logging.getLogger("kraal")
aten = torch.ops.aten

WARM_UP_CALLS = 80  # recording takes about as long, so short runs and rare shapes go without
MOST_GRAPHS = 16
# These read only the shape of a tensor that they are given.
FACTORIES = {
    aten.empty_like,
    aten.full_like,
    aten.new_empty,
    aten.new_empty_strided,
    aten.new_full,
    aten.new_ones,
    aten.new_zeros,
    aten.ones_like,
    aten.zeros_like,
}
SOLVERS = {aten._linalg_eigh.default}  # their callers catch their errors

Results = dict[str, Tensor]


class _View:
    """Where a tensor lay in its memory, at the time of one operation."""

    def __init__(self, tensor: Tensor) -> None:
        self.storage, self.dtype = tensor.untyped_storage(), tensor.dtype
        self.memory = id(self.storage)
        self.layout = tensor.storage_offset(), tensor.shape, tensor.stride()

    def on(self, buffers: Mapping[int, UntypedStorage]) -> Tensor:
        storage = buffers.get(self.memory, self.storage)
        return torch.empty(0, dtype=self.dtype).set_(storage, *self.layout)


def _memories(views: object) -> set[int]:
    return {each.memory for each in tree_leaves(views) if isinstance(each, _View)}


class _Operation(NamedTuple):
    kernel: OpOverload
    args: Sequence[Any]  # with a `_View` for each tensor, as in the next two
    kwargs: Mapping[str, Any]
    results: Sequence[_View | None]
    reads: set[int]
    makes: set[int]
    changes: set[int]

    def calls(self, buffers: Mapping[int, UntypedStorage]) -> Iterator[Callable[[], object]]:
        described = self.args, self.kwargs, self.results
        args, kwargs, results = tree_map_only(_View, lambda view: view.on(buffers), described)
        return calls_for(self.kernel, args, kwargs, results if self.makes else None)


class _Recorder(TorchDispatchMode):
    """Notes the operations that compute, and the contents that outside memory had before them."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[_Operation] = []
        self.obstacle: str | None = None
        self.before: dict[int, tuple[UntypedStorage, UntypedStorage]] = {}
        self._made: set[int] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it takes importing it

    def __torch_dispatch__(
        self,
        func: OpOverload,
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        inputs = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        random, may_fail = torch.Tag.nondeterministic_seeded in func.tags, func in SOLVERS
        if random or may_fail or needs_values(func, inputs):
            self.obstacle = str(func)
        arg_views, kwarg_views = tree_map_only(Tensor, _View, (args, kwargs))
        changed = _changed(func, arg_views, kwarg_views)
        for view in changed:
            if view.memory not in self._made and view.memory not in self.before:
                self.before[view.memory] = view.storage, view.storage.clone()
        result = func(*args, **kwargs)
        returned = result if isinstance(result, tuple | list) else [result]
        results = [_View(each) if isinstance(each, Tensor) else None for each in returned]
        given = _memories((arg_views, kwarg_views))
        makes, changes = _memories(results) - given, _memories(changed)
        self._made |= makes
        if makes or changes:  # otherwise it only took a view
            reads = set() if func.overloadpacket in FACTORIES else given
            self.operations.append(
                _Operation(func, arg_views, kwarg_views, results, reads, makes, changes)
            )
        return result

    def undo(self) -> list[UntypedStorage]:
        """Put outside memory back, and return the contents that it had come to have."""
        after = [storage.clone() for storage, _ in self.before.values()]
        for storage, contents in self.before.values():
            storage.copy_(contents)
        return after


def _changed(kernel: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[_View]:
    if torch.Tag.inplace_view in kernel.tags:
        return []
    parameters = kernel._schema.arguments
    named = {each.name: value for each, value in zip(parameters, args, strict=False)} | {**kwargs}
    names = [each.name for each in parameters if each.alias_info and each.alias_info.is_write]
    if kernel is aten.native_batch_norm.default and named["training"]:  # its schema omits these
        names += ["running_mean", "running_var"]
    return [each for each in tree_leaves([named.get(name) for name in names]) if each is not None]


def _needed(operations: list[_Operation], kept: set[int]) -> list[_Operation]:
    """Leave out what nothing reads, and constants, whose recorded results serve as they are."""
    changed = set().union(*(each.changes for each in operations))
    live, needed = set(kept), []
    for each in reversed(operations):
        constant = not each.reads and changed.isdisjoint(each.makes)
        if not constant and not live.isdisjoint(each.makes | each.changes):
            live |= each.reads
            needed.append(each)
    return needed[::-1]


def _share_buffers(operations: list[_Operation], kept: set[int]) -> dict[int, UntypedStorage]:
    """Give each result the buffer that was freed last, which is still in the processor's cache."""
    last_use = {
        memory: index for index, each in enumerate(operations) for memory in each.reads | each.makes
    }
    buffers: dict[int, UntypedStorage] = {}
    free: dict[int, list[UntypedStorage]] = defaultdict(list)  # by size
    for index, each in enumerate(operations):
        for view in filter(None, each.results):
            if view.memory in each.makes and view.memory not in buffers:
                size = view.storage.nbytes()
                buffers[view.memory] = free[size].pop() if free[size] else UntypedStorage(size)
        for memory in (each.reads | each.makes) - kept:
            if last_use[memory] == index and memory in buffers:
                free[buffers[memory].nbytes()].append(buffers[memory])
    return buffers


class _Graph:
    def __init__(self, recorder: _Recorder, inputs: list[Tensor], results: Results) -> None:
        views = {name: _View(each) for name, each in results.items()}
        kept = _memories(views) | recorder.before.keys()
        operations = _needed(recorder.operations, kept)
        buffers = _share_buffers(operations, kept)
        self._calls = [call for each in operations for call in each.calls(buffers)]
        self._inputs, self._results = inputs, {k: v.on(buffers) for k, v in views.items()}

    def __call__(self, leaves: list[Tensor | float]) -> Results:
        with torch.inference_mode():
            for place, leaf in zip(self._inputs, leaves, strict=True):
                if isinstance(leaf, Tensor):
                    place.copy_(leaf)
                else:
                    place.fill_(leaf)
            for call in self._calls:
                call()
        return {name: each.clone() for name, each in self._results.items()}


def _flatten(value: object, leaves: list[Tensor | float]) -> Hashable:
    """Add the tensors and floats of nested tuples to `leaves`, and describe all the rest."""
    if isinstance(value, Tensor):
        leaves.append(value)
        return value.shape, value.stride(), value.dtype
    if isinstance(value, float):
        leaves.append(value)
        return float
    return tuple(_flatten(each, leaves) for each in value) if isinstance(value, tuple) else value


def _unflatten(like: Any, leaves: Iterator[Tensor]) -> Any:
    if isinstance(like, tuple):
        return getattr(like, "_make", tuple)(_unflatten(each, leaves) for each in like)
    return next(leaves) if isinstance(like, Tensor | float) else like


def _as_tensor(leaf: Tensor | float) -> Tensor:
    return leaf if isinstance(leaf, Tensor) else torch.tensor(leaf, dtype=torch.float32)


class CpuGraphed:
    """Calls `function`, through a graph for each set of shapes and of other arguments.

    It gets each float as a tensor, so that one graph serves every value of a schedule. It may
    change tensors in place, and nothing else. Tensors that it reads must never be replaced.
    """

    def __init__(self, function: Callable[..., Results]) -> None:
        self._function = function
        self._calls: Counter[Hashable] = Counter()
        self.graphs: dict[Hashable, _Graph] = {}

    def __call__(self, *args: object) -> Results:
        leaves: list[Tensor | float] = []
        key = _flatten(args, leaves)
        if key in self.graphs:
            return self.graphs[key](leaves)

        def call(inputs: list[Tensor]) -> Results:
            return self._function(*_unflatten(args, iter(inputs)))

        self._calls[key] += 1
        if self._calls[key] != WARM_UP_CALLS or len(self.graphs) == MOST_GRAPHS:
            return call([*map(_as_tensor, leaves)])
        return self._record(key, call, leaves)

    def _record(
        self, key: Hashable, call: Callable[[list[Tensor]], Results], leaves: list[Tensor | float]
    ) -> Results:
        """Make the call three times from one state: recorded, as a graph, and as it is."""
        inputs = [_as_tensor(leaf).clone() for leaf in leaves]
        with _Recorder() as recorder:
            recorded = call(inputs)
        if recorder.obstacle:
            log.debug("An update runs without a graph, because of %s.", recorder.obstacle)
            return recorded
        recorder.undo()
        try:
            graph = _Graph(recorder, inputs, recorded)
            results = graph(leaves)
        except (RuntimeError, TypeError) as error:  # another PyTorch may have other kernels
            log.debug("An update runs without a graph: %s", error)
            results = {}
        state = recorder.undo()
        expected = call([*map(_as_tensor, leaves)])
        pairs = zip(state, recorder.before.values(), strict=True)
        same_state = all(torch.equal(_bytes(got), _bytes(wanted)) for got, (wanted, _) in pairs)
        if results and same_state and all(torch.equal(results[k], expected[k]) for k in expected):
            self.graphs[key] = graph
        else:
            log.debug("An update runs without a graph, which gave other results.")
        return expected


def _bytes(storage: UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(storage)

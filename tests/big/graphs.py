"""CUDA graphs, acted out on the CPU: a replay repeats the captured operations and no Python."""

from contextlib import nullcontext
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Graph(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.calls = []

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func._schema.is_mutable and torch.Tag.inplace_view not in func.tags:  # it must wait
            self.calls.append((func, args, kwargs, None))
            return args[0] if func._schema.returns else None
        result = func(*args, **kwargs)
        if memory(result) - memory((args, kwargs)):  # so it is no view
            self.calls.append((func, args, kwargs, result))
        return result

    @torch.inference_mode()
    def replay(self):
        Graph.replays += 1
        for func, args, kwargs, static in self.calls:
            result = func(*args, **kwargs)
            for old, new in zip(tree_leaves(static), tree_leaves(result), strict=False):
                if isinstance(old, torch.Tensor):
                    old.copy_(new)


def memory(tree):
    tensors = (each for each in tree_leaves(tree) if isinstance(each, torch.Tensor))
    return {each.untyped_storage().data_ptr() for each in tensors}


def acted_out():
    Graph.replays = 0
    return mock.patch.multiple(
        torch.cuda,
        Stream=mock.Mock(),
        current_stream=mock.Mock(),
        stream=nullcontext,
        CUDAGraph=Graph,
        graph=lambda graph, stream, capture_error_mode: graph,
    )

"""The examples of each page run, in order, in an empty folder away from the checkout."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

from tests.docs.pages import PAGES, blocks
from tests.docs.reader import follow

# The commands in performance.md are methods of measuring, and only their flags are checked.
WITH_EXAMPLES = [
    page
    for page in PAGES
    if {"python", "sh"} & set(dict(blocks(page))) and page.stem != "performance"
]
# Imported once, by the process from which each page's own is forked.
SLOW_IMPORTS = ["torch._dynamo", "torch.onnx", "onnxscript", "kraal.api", "kraal.cli", "pytest"]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_run(page, tmp_path):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(SLOW_IMPORTS)
    with ProcessPoolExecutor(1, context) as process:
        process.submit(follow, page, tmp_path).result()

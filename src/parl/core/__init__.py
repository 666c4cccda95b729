"""Models, algorithms and agents. Only `Model` and the distributions differ between frameworks."""

from parl import _imports

__getattr__ = _imports.attributes(__name__, {})

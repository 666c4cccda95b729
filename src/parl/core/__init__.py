"""Models, algorithms and agents. Only `Model` and the distributions differ between frameworks."""

from kraal import _lazy

__getattr__ = _lazy.attributes(__name__)

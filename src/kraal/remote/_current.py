"""The engine that this process uses. `_session` sets it, and so does a cluster's actor."""

from kraal.remote._engine import Engine

engine: Engine | None = None

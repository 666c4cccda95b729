from tests.api.conftest import train  # noqa: F401

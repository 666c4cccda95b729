import pytest

from tests.parl_api.support import FRAMEWORKS


@pytest.fixture(params=FRAMEWORKS)
def case(request, monkeypatch):
    from tests.parl_api.reference import Case

    case = Case(request.param)
    case.fix_noise(monkeypatch)
    return case

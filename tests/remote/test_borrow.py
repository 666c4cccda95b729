"""A connection that training borrows ends with it, unless the program uses it too."""

import os

import pytest

from kraal import remote
from kraal.remote import _session


@remote.remote_class
class Witness:
    def pid(self):
        return os.getpid()


@pytest.fixture(autouse=True)
def unconnected():
    remote.disconnect()
    yield
    remote.disconnect()


def test_a_borrowed_connection_ends_with_its_last_borrower():
    first, second = _session.borrow("local"), _session.borrow("auto")
    assert first.__enter__() == second.__enter__() == "local"
    actor = remote.spawn(Witness)
    first.__exit__(None, None, None)
    assert actor.submit("pid").get() != os.getpid()
    second.__exit__(None, None, None)
    assert _session.address_in_use() is None
    with pytest.raises(remote.ActorDiedError):
        actor.submit("pid").get()


def test_the_programs_connection_and_actors_outlive_a_borrower():
    witness = Witness()
    with pytest.raises(ZeroDivisionError), _session.borrow("auto"):
        raise ZeroDivisionError
    with pytest.raises(remote.ClusterError, match="already uses"), _session.borrow("127.0.0.1:9"):
        pass
    assert witness.pid() != os.getpid()


@pytest.mark.parametrize("take_up", [remote.connect, Witness])
def test_a_program_may_take_up_a_borrowed_connection(take_up):
    with _session.borrow("local"):
        take_up()
    assert _session.address_in_use() == "local"

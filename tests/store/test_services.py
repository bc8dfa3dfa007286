"""The store is one of a process's services, and the others must not get in its way."""

import pytest

import agentnb as nb
from agentnb.store import store as stores
from agentnb.support.runtime import Service


def test_a_service_that_fails_to_close_leaves_none_of_the_others_open():
    closed = []

    class Older(Service):
        def close(self):
            closed.append(self)

    class Failing(Service):
        def close(self):
            del Failing.close  # only this once
            raise OSError

    older, _ = Older.get(), Failing.get()
    with pytest.raises(OSError):
        nb.close()
    assert closed == [older]


def test_services_of_two_modules_may_have_one_name():
    namesake = type("Stores", (Service,), {})
    assert (type(stores.Stores.get()), type(namesake.get())) == (stores.Stores, namesake)

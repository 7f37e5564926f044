"""What has been released stays: signatures, flags, the report's fields and users' pickles."""

import pickle

import pytest

from tests.released import snapshot

pytestmark = pytest.mark.slow

RECORD = "if these are meant to be public, run python -m tests.released.snapshot"


@pytest.fixture(scope="module")
def present():
    return snapshot.present_interface()


def test_nothing_released_has_gone_or_changed(present):
    assert snapshot.broken(snapshot.recorded(snapshot.INTERFACE), present) == []


def test_additions_are_recorded(present):
    assert sorted(present.keys() - snapshot.recorded(snapshot.INTERFACE).keys()) == [], RECORD
    assert snapshot.present_pickles().keys() == snapshot.recorded(snapshot.PICKLES).keys(), RECORD


def test_released_pickles_load_as_the_same_functions():
    public = dict(snapshot.public_objects())
    for name, text in snapshot.recorded(snapshot.PICKLES).items():
        assert pickle.loads(text.encode("ascii")) is public[name], name


@pytest.mark.parametrize(
    ("changed", "is_compatible"),
    [
        (lambda x, a=1, b=2, *, out=None, more=0: 0, True),
        (lambda x, b=2, a=1, *, out=None: 0, False),
        (lambda x, a=1.0, *, out=None: 0, False),
        (lambda y, a=1, *, out=None: 0, False),
        (lambda x, *, a=1, out=None: 0, False),
        (lambda x, a=1, *, needed, out=None: 0, False),
        (lambda x, a=1: 0, False),
    ],
)
def test_the_snapshot_tells_an_addition_from_a_break(changed, is_compatible):
    released = dict(snapshot.signature_facts("f", lambda x, a=1, *, out=None: 0))
    present = dict(snapshot.signature_facts("f", changed))
    assert (snapshot.broken(released, present) == []) == is_compatible

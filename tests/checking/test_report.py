"""`numbact.Report`, the public type of gradcheck's result."""

import copy
import inspect
import pickle

import numpy as np
import pytest

import numbact

X = np.linspace(-2, 2, 5)


def right(grad, x):
    return grad * np.cos(x)


def flipped(grad, x):
    return -grad * np.cos(x)


def test_gradcheck_returns_a_report():
    report = numbact.gradcheck(np.sin, (X,), backward=right)
    assert type(report) is numbact.Report
    assert (bool(report), report.status, report.failures) == (True, "pass", [])


def test_the_error_holds_a_report():
    with pytest.raises(numbact.GradcheckError) as caught:
        numbact.gradcheck(np.sin, (X,), backward=flipped)
    report = caught.value.report
    assert type(report) is numbact.Report
    assert (bool(report), report.status) == (False, "fail")


def test_copies_of_an_inconclusive_report_stay_inconclusive():
    report = numbact.gradcheck(np.sum, (X,), expect_slope={0: 1}, raise_exception=False)
    assert report.checked
    for each in (report, copy.copy(report), pickle.loads(pickle.dumps(report))):
        assert (each, each.status) == (report, "inconclusive")


def test_the_constructor_takes_no_private_field():
    assert [name for name in inspect.signature(numbact.Report).parameters if name[0] == "_"] == []

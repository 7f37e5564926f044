"""The exhaustive sweep can be trusted: it measures as the tests do, and finds a planted fault."""

import numpy as np
import pytest

from devtools import ulps
from devtools.array_reference import approximate_results
from devtools.calls import call, value_or_slope
from devtools.errors import exhaustive
from devtools.errors.findings import Finding, Journal, Task, joined
from devtools.results import records
from numbact.core.definition import REGISTRY
from tests.helpers import each_pass

ONE = int(np.float32(1).view(np.uint32))


@each_pass
@pytest.mark.parametrize("label", ["gelu", "squared_relu", "log1mexp", "softplus_inverse"])
def test_the_quick_measure_is_the_tests_measure(label, is_backward):
    for start in (0.0, -0.0, 1e-40, 0.69, -0.75, 2.0, -3.0, -13.5, 99.0, 1.8446e19, 3.4e38):
        x = (np.arange(64, dtype=np.uint32) + np.float32(start).view(np.uint32)).view(np.float32)
        got = value_or_slope(label, is_backward, x)
        got[1:6] = np.nan, np.inf, -np.inf, 0, np.nextafter(got[5], np.float32(9))
        exact = approximate_results(label, is_backward, x)
        np.testing.assert_allclose(
            exhaustive.block_errors(label, is_backward, x, got),
            ulps.errors(label, is_backward, x, got, exact),
            atol=1e-200,
        )


@pytest.mark.parametrize(
    ("start", "fault", "error"), [(ONE, 2.0**-20, 8), (0x7F80_0000, None, np.inf)]
)
def test_one_wrong_result_is_found(monkeypatch, start, fault, error):
    def faulty(label, x, grad):
        y = call(label, x, grad)
        y[70_001] = y[70_001] + fault if fault else 0  # the latter swallows a NaN
        return y

    def sweep():
        return joined(exhaustive.float32_findings("relu", False, start, start + 2**18))

    assert sweep()[::2] == (0, 2**18)
    monkeypatch.setattr(exhaustive, "call", faulty)
    np.testing.assert_equal(sweep(), (error, np.uint32(start + 70_001).view(np.float32), 2**18, 1))


def test_a_journal_resumes_past_damage_and_ignores_other_code(tmp_path):
    path, found = tmp_path / "run.journal", Finding(np.inf, -1.5, 10, 1)
    first, second = (Task("numbact", "relu", "float32", False, part) for part in (0, 1))
    Journal(path).add(first, found)
    path.write_text(path.read_text() + path.read_text()[:-9])
    Journal(path).add(second, found)
    assert Journal(path).done == {first: found, second: found}
    path.write_text(path.read_text().replace('\n["', '\n["0'))
    assert Journal(path).done == {}


def test_the_recorded_maxima_are_those_of_todays_kernels():
    """If this fails, a formula has changed: run bench/accuracy.py again."""
    rows = records.where(records.read(records.RESULTS / "accuracy.csv"), library="numbact")
    assert {row["beyond_bound"] for row in rows} == {"0"}
    for row in records.where(rows, dtype="float32"):
        label, is_slope, x = row["function"], row["result"] == "slope", np.float32([row["x"]])
        assert label in REGISTRY
        assert int(row["inputs"]) == 2**32
        got = value_or_slope(label, is_slope, x)
        error = exhaustive.block_errors(label, is_slope, x, got)[0]
        assert error == pytest.approx(float(row["ulp"]), abs=1e-4), row

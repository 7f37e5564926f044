"""The files that `--input` reads."""

import gzip
import io
import pickle

import numpy as np
import pytest

import numbact
from numbact.cli import UsageError, arrays

TABLE = [[1.5, -2000.25], [0.003, 4]]
NAN, INF = np.nan, np.inf


@pytest.fixture
def read(tmp_path):
    def read(content, suffix=""):
        (tmp_path / "data").write_bytes(content.encode() if isinstance(content, str) else content)
        return arrays.read(f"{tmp_path / 'data'}{suffix}").array

    return read


def saved(save, *positional, **named):
    save(buffer := io.BytesIO(), *positional, **named)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1.5,-2000.25\n0.003,4", TABLE),
        ("\ufeff1.5, -2000.25\r\n\r\n3e-3,4\r\n,\r\n", TABLE),
        ("Run 7, exported today, v2\n\na,b\n1.5,-2000.25\n.003,+4\n", TABLE),
        ("sep=;\na;b\n1,5;-2.000,25\n0,003;4\n", TABLE),
        ("a\tb\r1,5\t−2 000,25\r3E-03\t4\r".encode("utf-16"), TABLE),
        ('größe,b\n"1,5","-2000,25"\n"0,003",4\n'.encode("cp1252"), TABLE),
        ('1.5,"-2,000.25"\n0.003,4', TABLE),
        ("# a b\n 1.5  -2000.25\n3.0D-3 4.\n", TABLE),
        (",0,1\n0,1.5,-2000.25\n1,0.003,4\n", TABLE),
        ("1 2 3\n4 5 6", [[1, 2, 3], [4, 5, 6]]),
        ("Run 12, 2024\nx,y\n1.5,-2000.25\n0.003,4", TABLE),
        ("Title;;\n2024;;\na;b;c\n1;2;3", [[1, 2, 3]]),
        ("r g b\n250 250 250\n120 210 100\n", [[250, 250, 250], [120, 210, 100]]),
        ('x\n0.25\n""\n7\n', [0.25, NAN, 7]),
        ("1.5,2,3\n4,,6\n", [[1.5, 2, 3], [4, NAN, 6]]),
        ("x,y\n1.5,\n2.5,\n", [[1.5, NAN], [2.5, NAN]]),
        ("x,y\n1.5,2\n,\n3,4\n", [[1.5, 2], [NAN, NAN], [3, 4]]),
        ("x,y\r\r\n1.5,-2000.25\r\r\n0.003,4\r\r\n", TABLE),
        ("重さ,高さ\n1.5,-2000.25\n0.003,4".encode("shift_jis"), TABLE),
        ("x\n1,5\n-2,25\n", [1.5, -2.25]),
        ("1,5\n3\n-2,25\n", [1.5, 3, -2.25]),
        ("a,b\n1,5\n2,25\n", [[1, 5], [2, 25]]),
        ("NaN\n#N/A\nNA\n-Infinity\n+inf\n∞\n-1.#INF\n", [NAN, NAN, NAN, -INF, INF, INF, -INF]),
    ],
)
def test_tables(read, content, expected):
    np.testing.assert_array_equal(read(content), np.array(expected, float), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, ">f8", numbact.bfloat16, np.int16])
def test_numpy_files(read, dtype):
    x = np.arange(6).reshape(2, 3).astype(dtype).T
    np.testing.assert_array_equal(read(saved(np.save, x)), x, strict=True)
    np.testing.assert_array_equal(read(saved(np.savez, x)), x, strict=True)
    np.testing.assert_array_equal(read(saved(np.savez_compressed, a=1, b=x), ":b"), x, strict=True)


HUGE = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1.5,2\n\n3,oops\n", "row 4, column 2: 'oops' is not a number"),
        ("a,b\n1.5,2\n#DIV/0!,4\n", "row 3, column 1"),
        ("1.5,2x\n3,4\n", "row 1, column 2"),
        ("x\n#DIV/0!\n0.25\n7\n", "row 2, column 1"),
        ("x\n0.5x\n0.25\n7\n", "row 2, column 1"),
        ("a,b\n0.5,1\n####,2\n1.5,3\n", "row 3, column 1"),
        ("a,b\n1,2.5\n#Error,#Error\n1.5,2\n", "row 3, column 1"),
        ("a,b\n#WERT!,2\n1.5,3\n", "row 2, column 1"),
        ('a,b\n1,"2\n3,4\n5,6\n', "a quote is left open"),
        ("day,x\n2024-01-05,1.5\n2024-01-06,2\n", "row 2, column 1: .* --columns"),
        ("1.5,2\n3\n4,5\n", "row 2, column 2"),
        ("1,5;2,5\n3.25;4\n", "row 2, column 1: .* decimal mark"),
        ("1,5\n2,25\n", "may be two numbers"),
        ("1 100\n2 200\n", "may be two numbers"),
        ("250 250 250\n120 210 100\n", "may be several numbers or one.* --columns 1-3"),
        ("", "no numbers"),
        ("a,b\n", "no numbers"),
        (b"\x00\x01\x02", "not .npy"),
        (saved(np.save, np.ones(9))[:-5], "truncated"),
        (saved(np.save, np.ones(9))[:20], "truncated"),
        (saved(np.savez, a=np.ones(9))[:-30], "truncated"),
        (saved(np.savez, a=1, b=2), "a, b"),
        (saved(np.save, np.array([{}])), "pickles"),
        (saved(np.save, np.ones(2, complex)), "complex128"),
        (saved(np.save, np.ones(0)), "no numbers"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "declares 4,294,967,295 bytes"),
        (b"PAR1\x15\x00\x15", "is a Parquet file"),
        (b"\x89HDF\r\n\x1a\n\x00", "is an HDF5 file"),
        (gzip.compress(b"1,2\n", mtime=0), "is a compressed file"),
        (pickle.dumps(np.ones(3)), "is a pickle"),
        ('{"x": [1.5, 2]}', "is JSON"),
        (saved(np.lib.format.write_array_header_1_0, HUGE), "limit is 33,554,432 elements"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_bad_files_get_one_clear_line(read, content, message):
    with pytest.raises(UsageError, match=message) as caught:
        read(content)
    assert "\n" not in str(caught.value)


def test_oversized_text(read, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_TEXT_BYTES", 1 << 20)
    with pytest.raises(UsageError, match="limit of 1 MiB"):
        read("1\n" * (1 << 20))
    with pytest.raises(UsageError, match="is an HDF5 file"):
        read(b"\x89HDF\r\n\x1a\n" + bytes(2 << 20))


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def table(text, columns=""):
        (tmp_path / "t").write_text(text)
        return arrays.read("t", columns)

    return table


@pytest.mark.parametrize(
    ("text", "summary"),
    [
        ("1.5\n2\n", "(2,); no header"),
        (
            "Run 7\n\n,a,b\nfirst,1.5,2\n# later\nsecond,3,\n",
            "(2, 2); title: row 1; header: row 3 (', a, b'); comments: row 5; empty: row 2; "
            "labels: column 1; 1 empty cell read as NaN",
        ),
        ("x\n1,5\n2\n", "(2,); header: row 1 ('x'); decimal commas ('1,5' is 1.5)"),
    ],
)
def test_the_summary_accounts_for_all_that_is_not_in_the_array(table, text, summary):
    assert table(text).summary == f"t: read shape {summary}"


DATED = "day,low,high,note\n2024-01-05,1.5,2,dry\n2024-01-06,3,4,wet\n"


@pytest.mark.parametrize(
    ("text", "columns", "expected"),
    [
        (DATED, "low", [1.5, 3]),
        (DATED, "high,2", [[2, 1.5], [4, 3]]),
        ("tags,x\na|b,1.5\nc|d;e,2\n", "x", [1.5, 2]),
        (DATED, "2-3", [[1.5, 2], [3, 4]]),
        (DATED.partition("\n")[2], "3", [2, 4]),
        ('"a, b",c\n1.5,2\n', '"a, b"', [1.5]),
        ("land,1990,2000\nPeru,1.5,2\nChad,3,4\n", "2000", [2, 4]),
        ("Scan\n2theta\n1.5\n2\n", "2theta", [1.5, 2]),
        ("1,5\n2,25\n", "1-2", [[1, 5], [2, 25]]),
    ],
)
def test_columns_by_name_or_number(table, text, columns, expected):
    assert table(text, columns).array.tolist() == expected


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        (DATED, "mean", "no column 'mean'.* headed 'day, low, high, note'"),
        (DATED, "5", "columns 1 to 4"),
        (DATED, "0", "columns 1 to 4"),
        (DATED, "low,,high", "must be names or numbers"),
        (DATED, "note", "'dry' is not a number"),
        ("x,x\n1.5,2\n", "x", "2 columns named 'x'"),
    ],
)
def test_columns_that_cannot_be_read(table, text, columns, message):
    with pytest.raises(UsageError, match=message):
        table(text, columns)

import argparse

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.parts import CHOLESKY
from tuner.cli.reading import shapes_of
from tuner.store.errors import FileError
from tuner.variants.errors import InputError


@pytest.fixture
def read(tmp_path):
    def shapes(content):
        path = tmp_path / "shapes.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(map(str, shapes_of(argparse.Namespace(shape=[], shapes=[path]), CHOLESKY)))

    return shapes


@pytest.mark.parametrize(
    "content",
    [
        "8x2048\n4096x32",
        "\ufeff8 X 2048\r\n\r\n4096×32  # the small one\r\n8x2048\r\n",
        "Shapes for 2026\n\n8x2048, 4096x32\n",
        "2026 shapes\n8x2048 4096x32\n",
        "8,2048\n4096,32\n",
        'note,batch,n\n"two\nlines # of text",8E+00,2048\n#1,4096,32\nnumber#2,4096,32\n',
        "8 2048\n4096\t32\n",
        "shape\n8x2048\n4096x32\n",
        "batch,n\n8,2048\n4096,32\n",
        "batch  n\n8  2048\n4096 32\n",
        "Nightly shapes;;\n;;\n N ;Batch;note\n2.048;8;big\n;;\n32;4.096;\n",
        'batch,n\n8.0,"2,048"\n"4,096",32.0\n',
        "Batch\tN\r\n8\t2048\r\n4096\t32\r\n".encode("utf-16"),
        "8×2048\n4096×32\n".encode("cp1252"),
        "op,dtype,shape,time_us\ncholesky,float32,4096x32,7\ncholesky,float64,9x9,99\nCholesky,float32,8x2048,4\ncholesky,float32,8x2048,4\n",
    ],
)
def test_files_as_people_write_them(read, content):
    assert read(content) == ["8x2048", "4096x32"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "lists no shape"),
        ("batch,n\n", "lists no shape"),
        ("8x2048\n\n8x20o48\n", "line 3.*8x20o48"),
        ("8x\n4x4\n", "line 1"),
        ("big: 8x2048\n4x4\n", "line 1"),
        ("8x2,048\n", "line 1"),
        ("batch,n\n8,2,048\n", "line 2: it has 3 cells"),
        ("batch,n\n8,\n", "line 2"),
        ("batch,n\n#REF!,32\n4,4\n", "line 2"),
        ('batch,n,note\n8,32,"open\n4,4,\n', "line 2: a quote is never closed"),
        ("batch,n\n8,2.5\n", "line 2"),
        ("batch;n\n8.000;32\n", "line 2"),
        ("batch,n,n\n1,2,3\n", "two columns"),
        ("shape,time_us\n1x1,long\n", "line 2: time_us"),
        ("shape,format_version\n1x1,2\n", "format version is 2"),
        ("shape,dtype\n1x1,float64\n", "none of its rows"),
        (b"PK\x03\x04\0", "save it as CSV"),
        ("".join(f"1x{n}\n" for n in range(1, 1002)), "limit of 1,000"),
        ("1x1\n" * (2 << 20), "limit of 4 MiB"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_what_is_wrong_is_named(read, content, cause):
    with pytest.raises((FileError, InputError), match=cause):
        read(content)


@settings(max_examples=300)
@given(
    st.binary(max_size=40)
    | st.lists(st.sampled_from([*'12x,;" \n\r\t.#', "batch", "n", "shape", "time_us"])).map("".join)
)
def test_any_file_gives_shapes_or_a_message(read, content):
    try:
        assert read(content)
    except (FileError, InputError) as error:
        message = str(error)
    else:
        return
    assert "shapes.csv" in message

"""Lists of shapes whose headings, first rows or numbers could be misread."""

import csv
import io
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.commands import python
from tests.support.parts import CHOLESKY
from tuner.search.planning.shapes import MOST_SHAPES, gather, rows_in
from tuner.service.config import Config
from tuner.service.planning import agenda_of
from tuner.store import shape_lists
from tuner.store.errors import FileError
from tuner.variants.spec.shape import Axes, Shape


def op_with(*axes, optional=0):
    return SimpleNamespace(name="mine", precision=CHOLESKY.precision, axes=Axes(axes, optional))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shapes.csv"


@pytest.fixture
def read(path):
    def shapes(content, op=CHOLESKY, remark=pytest.fail):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(map(str, gather(op, [], [path], [], remark)))

    return shapes


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", " "])
@pytest.mark.parametrize(
    "heading",
    [("N", "B"), ("matrix size", "batch size"), ("MatrixSize", "BatchSize"), ("dim", "bs"), ("order", "matrices")],
)
def test_columns_are_read_by_name(read, heading, separator):
    assert read(f"{separator.join(heading)}\n2048{separator}8\n") == ["8x2048"]


@pytest.mark.parametrize(
    ("op", "content", "shape"),
    [
        (op_with("batch_size", "dim"), "dim,batch_size\n32,8", "8x32"),
        (op_with("batch_size", "dim"), "Dim;Batch Size\n32;8", "8x32"),
        (op_with("batch", "batch_size"), "batch_size,batch\n32,8", "8x32"),
        (op_with("batch", "b"), "b,batch\n32,8", "8x32"),
        (op_with("seq_len", "hidden"), "Hidden size (H),SeqLen\n32,8", "8x32"),
        (op_with("batch", "n", "rhs", optional=1), "nrhs,n,batch\n2,32,8", "8x32x2"),
        (CHOLESKY, "size,b,n,batch\n1,2,32,8", "8x32"),
        (CHOLESKY, "shape,size\n8x32,3", "8x32"),
    ],
)
def test_an_axis_goes_by_its_own_name_before_any_synonym(read, op, content, shape):
    assert read(content, op) == [shape]


@pytest.mark.parametrize(
    "content",
    [
        *(f"{first}\n8,64\n" for first in ("rows,cols", "n,count", "eight,64", "#REF!,64", "NaN,64", "\uff18,64")),
        *(f"{first}\n8x64\n" for first in ("O8,64", "O8;64", "O8 64", "Ox64", "x64", "8 by 64", "B8,N64", "N x B")),
        "n count\n64 8\n",
        "eight 64\n8 64\n",
        "rows,cols\nunits\n8,64\n",
        "GemmTunableOp_float_NN,nn_48_16_24_ld_48_24_48\n",
        "Validator,PT_VERSION,2.4\nGemmTunableOp_float_NN,nn_48_16_24_ld_48_24_48,Default,0.1\n",
    ],
)
def test_a_first_row_that_is_not_understood_is_refused_with_the_form_expected(read, content):
    with pytest.raises(FileError, match=r"line 2: .*batch x n.*batch,n"):
        read(f"# a comment\n{content}")


@pytest.mark.parametrize("row", ["8x64", "8,64", "8 64"])
@pytest.mark.parametrize(
    "title",
    [
        "Shapes 2026",
        "B200",
        "Matrix sizes to tune",
        "B x N",
        "2026-01-01",
        "Title,,",
        '"Big, slow"',
        "Shapes (batch, n)",
    ],
)
def test_a_title_is_skipped(read, title, row):
    assert read(f"{title}\n{row}\n") == ["8x64"]


@pytest.mark.parametrize("above", ["Shapes, March 2026", "batch size, matrix size", "Exported by,Ann\nshape"])
def test_several_cells_that_cannot_be_the_heading_are_skipped(read, above):
    assert read(f"{above}\n8x64\n") == ["8x64"]


@pytest.mark.parametrize(
    "content",
    [
        'batch,n\n"1,000",64\n"20,000",64\n',
        '"1,000",64\n"20,000",64\n',
        "1,000\t64\n20,000\t64\n",
        "batch;n\n1.000;64,0\n20.000;64,0\n",
        "batch\tn\n1 000\t64\n20’000\t64\n",
        'batch,n\n"1,000.00",64.000\n2.0E+04,64.000\n',
    ],
)
def test_grouped_sizes(read, content):
    assert read(content) == ["1000x64", "20000x64"]


@pytest.mark.parametrize(
    ("separator", "cells", "times"),
    [
        (",", ['"45,000"', "900"], [45000, 900]),
        (",", ["1.234", "912.5", "123.456"], [1.234, 912.5, 123.456]),
        (",", ["1.234", "123.456"], [1.234, 123.456]),
        (",", ['"1,234"', '"912,5"'], [1.234, 912.5]),
        (";", ["45.000", "1.234,5"], [45000, 1234.5]),
        (";", ["45,000", "0,125"], [45, 0.125]),
        ("\t", ["45,000", "1,234,567.5", ".5"], [45000, 1234567.5, 0.5]),
    ],
)
def test_a_time_is_read_as_the_rest_of_its_column_is_written(path, separator, cells, times):
    path.write_text(f"shape{separator}time_us\n" + "".join(f"1x1{separator}{cell}\n" for cell in cells))
    assert [row.time_us for _, _, row in rows_in(path, [CHOLESKY], CHOLESKY)] == times


def test_a_time_that_nothing_settles_is_never_read_in_silence(read, path):
    remarks = []
    assert read("shape;time_us\n1x1;912\n2x2;1.234\n3x3;1.100\n", remark=remarks.append) == ["2x2", "3x3", "1x1"]
    assert ["line 3" in remark and "1234 or" in remark for remark in remarks] == [True]
    with pytest.raises(FileError, match=r"line 3: time_us is '1\.234'"):
        list(rows_in(path, [CHOLESKY], CHOLESKY))


@given(
    rows=st.lists(
        st.tuples(st.integers(1, 10**7), st.integers(1, 10**5), st.text('a#,;"\n é×', max_size=6)), min_size=1
    ),
    separator=st.sampled_from(",;\t|"),
    group=st.sampled_from(["", ",", ".", " ", "\xa0", "'"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_a_sheet_as_any_spreadsheet_saves_it(read, rows, separator, group, encoding):
    rows, text = [*rows, (8, 8, "")], io.StringIO()
    sheet = [(note, *(f"{size:,}".replace(",", group) for size in (n, batch))) for batch, n, note in rows]
    csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL).writerows([("note", "N", "Batch size"), *sheet])
    assert read(text.getvalue().encode(encoding)) == list(dict.fromkeys(f"{batch}x{n}" for batch, n, _ in rows))


def test_a_stray_quote_swallows_no_row(read):
    with pytest.raises(FileError, match="line 2: a quote is never closed"):
        read('batch,n,note\n8,32,"open\n4,4,\n5,5,"shut"\n')
    assert read('batch,n,note\n8,32,"two\nlines"  # a "comment\n4,4,a 5" disk\n') == ["8x32", "4x4"]


@pytest.fixture
def parsed(monkeypatch):
    """The texts that were read as shapes."""
    texts, parse = [], Shape.parse
    monkeypatch.setattr(Shape, "parse", lambda axes, text: (texts.append(text), parse(axes, text))[1])
    return texts


@pytest.mark.parametrize(("heading", "times", "between"), [("", "x", "\n"), ("", "x", " "), ("batch,n\n", ",", "\n")])
@pytest.mark.parametrize("command", ["search", "submit", "nightly"])
def test_too_long_a_list_is_read_only_up_to_the_limit(cli, path, parsed, monkeypatch, command, heading, times, between):
    rows, listed = [], shape_lists.Listed
    monkeypatch.setattr(shape_lists, "Listed", lambda *cells: (rows.append(cells), listed(*cells))[1])
    path.write_text(heading + between.join(f"1{times}{n}" for n in range(1, 400_001)))
    path.with_name("night.toml").write_text(f'shape_files = "{path.name}"')
    source = ("--config", path.with_name("night.toml")) if command == "nightly" else ("--shapes", path)
    assert "limit of 1,000" in cli(command, *source, status=2)
    assert len(rows) <= len(parsed) == MOST_SHAPES + 1


def test_repeats_and_recorded_workloads_are_not_held_to_the_limit(read, path, store, parsed):
    assert read("8x8\n4x4\n" * 2000) == parsed == ["8x8", "4x4"]
    path.write_text("shape,time_us\n" + "".join(f"1x{n},{n}\n" for n in range(1, 3001)))
    assert len(agenda_of(Config(workloads=(path,)), store, pytest.fail).recorded) == 3000


def test_recording_a_workload_does_not_import_the_decoder():
    assert python("import sys, tuner.store.workloads; print('bs4' in sys.modules)") == "False"


@pytest.mark.parametrize(
    ("types", "cells"),
    [
        ("a_type,b_type,c_type,d_type", "f32_r,f32_r,f32_r,f32_r"),
        ("A type,D type", "float32,float16"),
        ("D_type", "f32_r"),
    ],
)
def test_the_type_of_a_matrix_named_d_is_not_the_dtype(read, types, cells):
    assert read(f"m,n,k,{types}\n8,16,4,{cells}\n", op_with("m", "n", "k")) == ["8x16x4"]


def test_a_dtype_column_may_be_loosely_named(read):
    assert read("batch,n,D-type\n8,16,float32\n4,4,float64\n", remark=len) == ["8x16"]


@pytest.mark.parametrize(
    "last",
    [
        *(
            "Total,4104,2080,46250",
            "GRAND TOTAL:,,,46250",
            "Total (2),9,9,1",
            "Summe,4104,2080,",
            "Average,2052,1040,23125",
        ),
        *(",4104,2080,46250", ",,,46250", 'Razem,"4,104","2,080","46,250.0"', ",Total,,46250", "Mean,,,"),
    ],
)
def test_a_row_that_sums_up_the_others_is_skipped_with_a_note(read, last):
    notes, sheet = [], f"name,batch,n,time_us\nsmall,4096,32,1250\nlarge,8,2048,45000\n{last}\n"
    assert read(sheet, remark=notes.append) == ["8x2048", "4096x32"]
    assert ["line 4" in note for note in notes] == [True]


@pytest.mark.parametrize(
    "content",
    [
        "shape,time_us\n1x2,9\n3x4,5\nTotal,14\n",
        "1,2\n3,4\nTotal,4,6\n",
        "layer,batch,n\nTotal,4,6\na,1,2\nb,3,4\n",
        "layer,batch,n\na,1,2\na,3,4\na Total,4,6\nb,1,2\nb,1,2\nb Total,2,4\nGrand Total,6,10\n",
    ],
)
def test_totals_in_other_layouts(read, content):
    notes = []
    assert (read(content, remark=notes.append), bool(notes)) == (["1x2", "3x4"], True)


def test_a_shape_that_only_resembles_a_total_is_kept(read):
    assert read("layer,batch,n\na,1,2\nb,3,4\nsum,5,5\ntotal loss,7,7\nc,16,18\n") == [
        "1x2",
        "3x4",
        "5x5",
        "7x7",
        "16x18",
    ]

import csv
import decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bayesreg._core.errors import DataWarning, InputError
from bayesreg._data.tables.reading import match_column, read_table

CLEAN = "y,dose,group\n3.15,-1.5,north\n1234.5,,café\n0.1,2,north\n"
GERMAN = "y;dose;group\n3,15;-1,5;north\n1234,5;;café\n0,1;2;north\n"
EXPECTED = pd.DataFrame({"y": [3.15, 1234.5, 0.1], "dose": [-1.5, np.nan, 2], "group": ["north", "café", "north"]})


@pytest.fixture
def read(tmp_path):
    def read_content(content, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read_content


def assert_clean(table):
    pd.testing.assert_frame_equal(table, EXPECTED, check_exact=True)


FORMS = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "separate accent": CLEAN.replace("é", "e\u0301"),
    "sep line": "sep=;\n" + GERMAN,
    "title": "Trial 7, spring\n\n" + GERMAN,
    "padded title": "Trial 7,,\nExported,2024-01-31,\n,,\n" + CLEAN,
    "group names": "Outcome,Inputs,\n" + CLEAN,
    "empty rows": CLEAN.replace("café\n", "café\n\n  \n,,\n") + ",,\n",
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "separator after data": CLEAN.replace("north", "north,").replace("café", "café,"),
    "spaces": CLEAN.replace(",", " , "),
    "row labels": EXPECTED.to_csv(),
    "missing mark": CLEAN.replace(",,", ",NA,"),
    "typographic minus": CLEAN.replace("-", "−"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands points": GERMAN.replace("1234,5", "1.234,5"),
    "thousands spaces": GERMAN.replace("1234,5", "1\u00a0234,5"),
}


@pytest.mark.parametrize("form", FORMS)
def test_spreadsheet_forms_give_the_clean_table(read, form):
    assert_clean(read(FORMS[form]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("3.15", "#DIV/0!"), "line 2, column 'y': '#DIV/0!'.*--text 'y'"),
        ("Title\n\n" + CLEAN.replace("0.1", "0.1x"), "line 6, column 'y': '0.1x'"),
        ('y,note\n1,"two\nlines"\n2,b\nn.d.,c\n', "line 5, column 'y'"),
        ("y,x\n1,nd\n2,nd\n3,nd\n4,0.5\n5,0.7\n", "line 2, column 'x': 'nd'"),
        ("y,x\n1,$12\n2,$15\n", r"line 2, column 'x': '\$12'"),
        ("y,x\n1,5%\n2,7%\n", "line 2, column 'x': '5%'"),
        ("y,x\nkg,m\n1,2\n3,4\n", "line 2, column 'y': 'kg'"),
        ("y;x\n1,5;1\n2,5;2\n3.5;3\n", "line 4, column 'y': '3.5'"),
        ('y,x\n1.5,"1,234"\n2,12\n', "'1,234'.*--decimal"),
        ("y;x\n1;1.234\n2;12\n", "'1.234'.*--decimal"),
        ("y,x\n1,2\n3\n4,5\n", "line 3 has 1 cells"),
        ("y,x\n1,2\n3,1,234\n4,5\n", "line 3 has 3 cells"),
        ("y,,x\n1,,2\n3,7,4\n", "line 3: '7' is in column 2"),
        ('y,g\n1,"a\n2,b\n', "line 2.*quote"),
        ('y,g,x\n1,a,2\n3,",4\n5,",6\n', "line 3.*quote"),
        ("g,y\na,1\nb,2\nTotal,3\n", "line 4.*total"),
        ("y,x,x\n1,2,3\n", "Columns 2 and 3 are both called 'x'"),
        ("1.5,2,a\n2.5,3,b\n", "column names"),
        ("x\n1,5\n2,5\n3,5\n", "sep=;"),
        ("y,x\n", "no rows"),
        ("", "empty"),
        (b"\xd0\xcf\x11\xe0rest", "xls"),
        (b"PAR1 cut short", "Parquet"),
        (b"PK\x03\x04 cut short", "xlsx"),
    ],
)
def test_faults_are_named_in_one_line(read, content, message):
    with pytest.raises(InputError, match=message) as caught:
        read(content)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("content", "mark", "expected"),
    [
        ("y;x\n1;1,234\n", ",", 1.234),
        ("y;x\n1;1,234\n", ".", 1234),
        ("y;x\n1,5;1,234\n", None, 1.234),
        ("y,x\n1,1.234\n", None, 1.234),
        ('y,x\n1,"1,234"\n2,"1,234,567"\n', None, 1234),
        ("x\n1.234\n", None, 1.234),
    ],
)
def test_the_decimal_mark_comes_from_the_option_or_from_evidence(read, content, mark, expected):
    assert read(content, decimal=mark)["x"][0] == expected


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_short_files_with_symbols_keep_their_letters(read, encoding):
    assert read("y,g\n1,café\n2,€\n3,ÉÈ\n".encode(encoding))["g"].tolist() == ["café", "€", "ÉÈ"]


def test_floats_survive_exactly_over_several_blocks(read, monkeypatch):
    monkeypatch.setattr("bayesreg._data.tables.delimited._LARGEST_BLOCK", 1000)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 2)) * [1e-9, 1e12], columns=["a", "b"])
    pd.testing.assert_frame_equal(read(table.to_csv(index=False)), table, check_exact=True)


def test_only_the_chosen_columns_are_checked(read):
    table = read("Y,junk,zip\n1,2,01\n2,?,NA\n3,4,\n", columns=["zip", "y"], text_columns=["ZIP"])
    assert list(table) == ["zip", "y"]
    assert table["y"].tolist() == [1, 2, 3]
    assert table["zip"].cat.categories.tolist() == ["01", "NA"]
    assert table["zip"].isna().tolist() == [False, False, True]
    assert len(read(CLEAN, columns=[])) == 3
    assert list(read(CLEAN, columns=lambda names: names[1:])) == ["dose", "group"]


@pytest.mark.parametrize("cell", ["oops", "0x1F", "2.5.1"])
@pytest.mark.parametrize("usual", ["7", "0.5", "0,5"])
def test_a_stray_cell_far_down_is_found(read, usual, cell):
    with pytest.raises(InputError, match=f"line 1502, column 'x': '{cell}'"):
        read("y;x\n" + f"1;{usual}\n" * 1500 + f"1;{cell}\n")


def test_truth_values_and_labels_spelled_two_ways(read):
    assert read("y,x\nTRUE,1\nfalse,2\n")["y"].tolist() == [True, False]
    with pytest.warns(DataWarning, match="'north', 'North'"):
        read("y,g\n1,north\n2,North\n")


def test_workbook(tmp_path):
    workbook, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    for row in [["Trial 7"], [], list(EXPECTED), [3.15, -1.5, "north"], ["1234.5", None, "café"], [0.1, 2, "north"]]:
        workbook.active.append(row)
    second = workbook.create_sheet("Later")
    workbook.create_sheet("Notes").append(["Doses are in mg"])
    workbook.save(path)
    assert_clean(read_table(path))
    for row in [["a", "b"], [1.234, 1], ["2,5", "#REF!"], [3, 2]]:
        second.append(row)
    workbook.save(path)
    assert_clean(read_table(path, sheet="1"))
    assert read_table(path, sheet="later", columns=["a"], decimal=",")["a"].tolist() == [1.234, 2.5, 3]
    for sheet, message in [(None, "--sheet"), ("Latr", "Did you mean 'Later'"), (2, "row 3, column 'b': '#REF!'")]:
        with pytest.raises(InputError, match=message):
            read_table(path, sheet=sheet, decimal=",")


def test_parquet(tmp_path):
    path = tmp_path / "data.parquet"
    EXPECTED.set_axis([7, 3, 5]).to_parquet(path)
    assert_clean(read_table(path))
    pd.DataFrame({"price": [decimal.Decimal("1.25")] * 3, "x": ["1", "oops", "3"]}).to_parquet(path)
    assert read_table(path, columns=["price"])["price"].tolist() == [1.25] * 3
    with pytest.raises(InputError, match="row 2, column 'x': 'oops'"):
        read_table(path)


def test_absent_and_oversized_files(read, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="Cannot read"):
        read_table(tmp_path / "absent.csv")
    monkeypatch.setenv("BAYESREG_MEMORY_GB", "1e-8")
    with pytest.raises(InputError, match="GB of memory"):
        read(CLEAN)


def test_match_column():
    assert match_column("a", ["A", "a"]) == "a"
    assert match_column("dose", ["y", "Dose"]) == "Dose"
    with pytest.raises(InputError, match="'DOSE', 'Dose'"):
        match_column("dose", ["DOSE", "Dose"])
    with pytest.raises(InputError, match="Did you mean 'dose'"):
        match_column("dsoe", ["y", "dose"])


def test_a_typo_among_truth_values_is_named(read):
    with pytest.raises(InputError, match="line 4, column 'x': 'ture' is not TRUE or FALSE"):
        read("y,x\n1,TRUE\n2,false\n3,ture\n4,TRUE\n")


def test_a_parquet_category_keeps_only_an_order_that_was_chosen(tmp_path):
    import polars as pl

    path = tmp_path / "data.parquet"
    pl.DataFrame({"g": list("bca")}, {"g": pl.Categorical}).write_parquet(path)
    assert list(read_table(path)["g"].cat.categories) == list("abc")
    pd.DataFrame({"g": pd.Categorical(list("bca"), list("cba"))}).to_parquet(path)
    assert list(read_table(path)["g"].cat.categories) == list("cba")


def test_other_programs_missing_marks(read):
    table = read("s,x,kind,flag\nno,1,.c,TRUE\n.,.,.h,.\nyes,.a,.c,FALSE\nno,.Z,py,TRUE\nno,.5,py,TRUE\n")
    assert table["s"].isna().tolist() == table["flag"].isna().tolist() == [False, True, False, False, False]
    np.testing.assert_array_equal(table["x"], [1, np.nan, np.nan, np.nan, 0.5])
    assert table["kind"].tolist() == [".c", ".h", ".c", "py", "py"]
    assert read("s,x\n.,1\n", text_columns=["s"])["s"].tolist() == ["."]


def test_named_missing_marks(read):
    table = read("x;g;id\n-99,0;?;-99\n?;a;7\n1,5;b;8\n", na=["-99", "?"], text_columns=["id"])
    assert table.isna().to_numpy().tolist() == [[True, True, True], [True, False, False], [False, False, False]]


@pytest.mark.parametrize("separator", ["\t", " ", ",", ";"])
@pytest.mark.parametrize("labels", [["1", "2", "5"], ["Mazda RX4", "Fiat, 128", "Volvo"]])
@pytest.mark.parametrize("corner", [[], ['""'], [""], ['"Unnamed: 0"']])
def test_row_labels_are_left_out(read, separator, labels, corner):
    rows = [["3.15", "-1.5", '"north"'], ["1234.5", "NA", '"café"'], ["0.1", "2", '"north"']]
    rows = [[*corner, '"y"', '"dose"', '"group"'], *([f'"{a}"', *row] for a, row in zip(labels, rows, strict=True))]
    assert_clean(read("".join(separator.join(row) + "\n" for row in rows)))


@pytest.mark.parametrize("content", ["x\n1\t5\n2\t7\n", "x\n1 5.0\n2 7.0\n", '"x"\n"1" 5\n"2" 7\n', "x y\n5 1\n7 2\n"])
def test_narrow_tables_from_r(read, content):
    assert read(content)["x"].tolist() == [5, 7]


def test_row_numbers_are_neither_thousands_nor_a_header(read):
    assert read("x\n1 101\n2 102\n3 103\n")["x"].tolist() == [101, 102, 103]
    assert read("g\n1\ta\n2\tb\n")["g"].tolist() == ["a", "b"]


def test_a_short_header_is_not_always_row_labels(read):
    with pytest.warns(DataWarning, match="row labels"):
        read("x,y\n7,1,2\n3,4,5\n")
    for content in ("x,y\n1.5,1,2\n2.5,4,5\n", "x,y\na,1,2\na,4,5\n"):
        with pytest.raises(InputError, match=r"line 2: '2' is in column 3"):
            read(content)


def test_spaces_inside_a_single_column_separate_nothing(read):
    assert read("body mass\n1 234\n2 345\n")["body mass"].tolist() == [1234, 2345]
    assert read("full name\nAnn Lee\nBo Wu\n")["full name"].tolist() == ["Ann Lee", "Bo Wu"]


@pytest.mark.parametrize("note", ["a, b, c\nd", "a, b\nc, d", 'say, "hi"\r\n\r\nbye', "n" * 3_000_000], ids=len)
def test_valid_csv_is_read(read, note):
    table = pd.DataFrame({"PAR1": [1, 2], "note": [note, "e"], "y": [2.1, 3.9]})
    pd.testing.assert_frame_equal(read(table.to_csv(index=False)), table)


def test_a_space_may_precede_a_quote(read):
    assert read('y, "g"\n1, "a, b"\n2,  ""\n3, "c"\n')["g"].fillna("-").tolist() == ["a, b", "-", "c"]


def test_quotes_that_may_have_swallowed_rows(read):
    with pytest.warns(DataWarning, match="line 3.*look like rows"):
        read('y,g,x\n1,a,2\n3,"b,4\n5,c",6\n')
    for content in ('y,g\n1,"a\n2,"b\n', 'y,g\n1,"a', 'y,g,x\n1,"a,2\n' + "3,b,4\n" * 500):
        with pytest.raises(InputError, match=r"line 2.*stray quote"):
            read(content)


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    notes=st.lists(st.text('ab,;\t"\n é', max_size=8), min_size=3, max_size=6),
    separator=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    with_index=st.booleans(),
)
def test_what_pandas_writes_is_read_back(read, notes, separator, quoting, with_index):
    notes = [f"<{note}>" for note in notes]
    table = pd.DataFrame({"x": np.arange(len(notes)) / 4, "note": notes, "y": 1})
    found = read(table.to_csv(sep=separator, quoting=quoting, index=with_index), text_columns=["note"])
    assert found.to_dict("list") == table.to_dict("list")

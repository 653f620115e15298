"""Real-world variants of delimited text give the same result as a standard CSV file."""

import pytest

from tests.support.loading import (
    CELLS,
    CSV,
    LoadResult,
    find_missing_substrings,
    get_load_error,
    join_lines,
)

HEADER, *BODY = CSV.splitlines()

CSV_VARIANTS = {
    "semicolons": CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "pipes": CSV.replace(",", "|"),
    "bom": "\ufeff" + CSV,
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "cr cr lf": CSV.replace("\n", "\r\r\n"),
    "no last line end": CSV.rstrip(),
    "sep line": "sep=;\n" + CSV.replace(",", ";"),
    "titles": "Churn model, March\n\nExported by the pipeline\n" + CSV,
    "quote in a title": '5" disks\n' + CSV,
    "metadata above": "Target,churn\nRun,7\n\n" + CSV,
    "groups above": "Truth,Predictions\n" + CSV,
    "numpy header": "# " + CSV,
    "blank rows": join_lines("", HEADER, "", *BODY[:2], ",", "  ", *BODY[2:], ""),
    "index": join_lines("," + HEADER, *(f"{n},{row}" for n, row in enumerate(BODY))),
    "r row numbers": join_lines(HEADER, *(f'"{n}",{row}' for n, row in enumerate(BODY, 1))),
    "trailing separators": CSV.replace("\n", ",\n"),
    "trailing separators below": join_lines(HEADER, *(f"{row}," for row in BODY)),
    "header case": join_lines(" Y True , Y_PRED ", *BODY),
    "spaces": CSV.replace(",", " , "),
    "spaced quotes": join_lines(*('"{}", "{}"'.format(*row.split(",")) for row in CSV.split())),
    "quoted line breaks": join_lines(
        HEADER + ",text", *(f'{row},"one,\ntwo ""x"""' for row in BODY)
    ),
    "unescaped quotes": join_lines("text," + HEADER, *(f'5" disk,{row}' for row in BODY)),
    "unquoted tabs": join_lines("text," + HEADER, *(f'"So" he said,{r}' for r in BODY)).replace(
        ",", "\t"
    ),
    "spaces between": CSV.replace(",", " "),
    "numpy header and spaces": "# " + CSV.replace(",", " "),
    "aligned": join_lines(*("{:>8} {:>8}".format(*row.split(",")) for row in CSV.split())),
    "r table": join_lines(
        '"y_true" "y_pred"', *(f'"{n}" {r.replace(",", " ")}' for n, r in enumerate(BODY, 1))
    ),
    "quotes in different rows": join_lines(
        "text," + HEADER, *map(",".join, zip(['"a', "b", "c", 'd"', "e"], BODY, strict=True))
    ).replace(",", "\t"),
    "quoted tabs and line breaks": join_lines(
        HEADER + ",text", *(f'{row},"a,b\nc"' for row in BODY)
    ).replace(",", "\t"),
    "commas in text": join_lines(
        "y_true;y_pred;text", *(r.replace(",", ";") + ";a,b,c" for r in BODY)
    ),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variant_gives_same_cells(write, variant):
    assert LoadResult(write("p.csv", CSV_VARIANTS[variant])).cells == CELLS


@pytest.mark.parametrize(
    ("encoding", "label", "other_label"),
    [
        ("utf-8", "猫", "犬"),
        ("utf-16", "猫", "犬"),
        ("utf-16-le", "café", "thé"),
        ("utf-16-be", "café", "thé"),
        ("utf-32", "café", "thé"),
        ("cp1252", "café", "crème brûlée"),
        ("cp1252", "größer", "müde"),
        ("cp1251", "кошка", "собака"),
        ("cp1250", "kočka", "štěně"),
        ("cp1253", "γάτα", "σκύλος"),
        ("cp932", "肯定的なレビュー", "否定的なレビュー"),
        ("gbk", "正面评价", "负面评价"),
    ],
)
def test_encoding_is_detected(write, encoding, label, other_label):
    content = CSV.replace("cat", label).replace("dog", other_label).encode(encoding)
    assert LoadResult(write("p.csv", content)).cells[label, other_label] == 1


@pytest.mark.parametrize(
    ("encoding", "label", "other_label"),
    [("cp932", "陽性", "陰性"), ("gbk", "猫", "狗"), ("cp949", "긍정", "부정")],
)
def test_uncertain_encoding_raises_only_if_labels_depend_on_it(write, encoding, label, other_label):
    path = write("p.csv", CSV.replace("cat", label).replace("dog", other_label).encode(encoding))
    assert not find_missing_substrings(get_load_error(path), "it holds", "--encoding")
    assert LoadResult(path, encoding=encoding).cells[label, other_label] == 1
    content = join_lines(HEADER + ",note", *(f"{row},{label}" for row in BODY))
    assert LoadResult(write("p.csv", content.encode(encoding))).cells == CELLS


@pytest.mark.parametrize("rows_before", [1, 30_000])
def test_short_row_raises_if_values_may_have_shifted(write, rows_before):
    prefix = join_lines(HEADER + ",note", *["cat,cat,x", "dog,dog,"] * rows_before)
    assert f"row {2 * rows_before + 2:,} has fewer fields" in get_load_error(
        write("p.csv", prefix + "dog,ok")
    )
    assert LoadResult(write("p.csv", prefix + "dog,cat")).cells["dog", "cat"] == 1
    assert LoadResult(write("p.csv", prefix + "dog,fox,")).cells["dog", "fox"] == 1


@pytest.mark.parametrize("delimiter", ", \t")
def test_skip_rows_and_no_header_override_header_detection(write, delimiter):
    preamble = 'run 7,test\ny_true,y_pred,"trees\n'
    assert (
        LoadResult(write("p.csv", preamble + CSV.replace(",", delimiter)), skip_rows=2).cells
        == CELLS
    )
    path = write("p.csv", preamble + join_lines(*BODY).replace(",", delimiter))
    assert LoadResult(path, skip_rows=2, no_header=True, truth=1, pred=2).cells == CELLS


def test_missing_header_error_suggests_no_header(write):
    assert "--no-header" in get_load_error(write("p.csv", join_lines(*BODY)))


@pytest.mark.parametrize("padding_bytes", [199_980, 199_981, 199_982, 199_983, 250_000])
def test_utf8_at_or_after_end_of_detection_sample_is_decoded(write, padding_bytes):
    text = (
        "y_true,y_pred\n"
        + "a,a\n" * (padding_bytes // 4)
        + "a" * (padding_bytes % 4 + 1)
        + ",a\né猫,é猫\n"
    )
    assert LoadResult(write("p.csv", text)).cells["é猫", "é猫"] == 1


def test_code_page_after_detection_sample_raises_and_suggests_encoding(write):
    path = write("p.csv", ("y_true,y_pred\n" + "a,a\n" * 60_000 + "é,é\n").encode("cp1252"))
    assert not find_missing_substrings(get_load_error(path), "p.csv", "--encoding")
    assert LoadResult(path, encoding="cp1252").cells["é", "é"] == 1


def test_unknown_encoding_raises(write):
    assert "--encoding 'klingon'" in get_load_error(write("p.csv", CSV), encoding="klingon")


@pytest.mark.parametrize("rows_before", [1, 3000])
def test_row_with_too_many_fields_raises(write, rows_before):
    text = join_lines(HEADER + ",unused", *["cat,cat,x"] * rows_before, "tench, Tinca,dog,x")
    assert f"row {rows_before + 2:,} has 4 fields" in get_load_error(write("p.csv", text))


def test_unclosed_quote_raises_with_row_number(write):
    assert "row 3" in get_load_error(
        write("p.csv", join_lines(HEADER, "cat,cat", 'cat,"dog', "dog,dog"))
    )


def test_error_row_number_counts_title_and_blank_lines(write):
    text = join_lines("A title", "", HEADER, "cat,cat", "", "dog,")
    assert "row 6" in get_load_error(write("p.csv", text))


def test_labels_that_resemble_column_names_are_kept_as_data(write):
    text = join_lines("label,guess,text", "lie,lie,a", "truth,lie,my prediction", "truth,truth,b")
    assert sum(LoadResult(write("p.csv", text)).cells.values()) == 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CSV + CSV, "the header again"),
        (join_lines("actual,a,b", "cat,cat,dog", "dog,dog,cat") * 3, "the header again"),
        (join_lines(HEADER, *["0,1", "1,1"] * 9, "9,18"), "a totals row"),
        (join_lines("y,n", "y,y", "n,n", "n,y"), "first row seems to be data"),
        (join_lines("y_true,y_pred,y_true", "a,a,b"), "two columns named 'y_true'"),
    ],
)
def test_ambiguous_header_or_totals_row_raises(write, text, expected):
    assert expected in get_load_error(write("p.csv", text))


def test_wide_table_drops_blank_rows_and_rejects_long_rows(write):
    header = HEADER + "".join(f",feature {n}" for n in range(60))
    rows = [row + ",x" * 60 for row in BODY]
    assert LoadResult(write("p.csv", join_lines(header, "", *rows, "," * 61))).cells == CELLS
    assert "63 fields" in get_load_error(
        write("p.csv", join_lines(header, *rows * 300, rows[0] + ",x"))
    )

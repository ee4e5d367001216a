import gzip

import pytest

from privsurv._sources import limits
from tests.reading.support import AGE, format_notes, format_outcomes, get_error_message, read

ROWS = "P1,5,1\nP2,7,0\nP3,9,1\n"
VALID_CSV = "id,time,died\n" + ROWS


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("Lung cohort\n\n" + VALID_CSV, "The header is row 3"),
        ("sep=,\n" + VALID_CSV, "The header is row 2"),
        ("#time,died,id\n" + VALID_CSV, "The header is row 2"),
        ("id,time,died\nbarcode,days_to,died\nCDE:1,CDE:30,CDE:5\n" + ROWS, "rows 2, 3"),
        ("id,time,died\n,days,0/1\n" + ROWS, "further header rows: row 2"),
        ("id,time,died\n--,----,----\n" + ROWS + "\n(3 rows affected)\n", "table: row 7"),
        (VALID_CSV.replace("P2", " \n,,\nP2"), "empty rows: rows 3, 4"),
        (VALID_CSV.replace("P2", "# checked, 2021\nP2"), "comments: row 3"),
        (VALID_CSV.replace("P2", "ID,Time,Died\nP2"), "repeats of the header: row 3"),
        ("id,time,died,age\n-,-,,years\n" + ROWS.replace("\n", ",50\n"), "header rows: row 2"),
        (VALID_CSV + "Total,21,2\n", "below the table: row 5"),
        (VALID_CSV + "Total,21,1\n", "below the table: row 5"),
        (VALID_CSV + "\x1a", "empty rows: row 5"),
    ],
)
def test_non_patient_rows_are_reported(save_file, text, note):
    cohort = read(save_file(text), id="id")
    assert (format_outcomes(cohort), cohort.read_report.rows) == ("5 7+ 9", 3)
    assert note in format_notes(cohort)


@pytest.mark.parametrize(
    "text",
    [
        "id,time,died,\n" + ROWS,
        "id,time,died\n" + ROWS.replace("\n", ",\n"),
        VALID_CSV.replace(",", "   "),
        "#" + VALID_CSV,
        VALID_CSV.replace("P", "#"),
        '\ufeff"id","time","died"\n' + ROWS,
        "id,time,died,x,x\n" + ROWS.replace("\n", ",a,b\n"),
        "surgery,id,time,died\nPartial,P1,5,1\nPartial,P2,7,0\nTotal,P3,9,1\n",
    ],
)
def test_layout_variants_are_read(save_file, text):
    assert format_outcomes(read(save_file(text), id="id")) == "5 7+ 9"


@pytest.mark.parametrize(
    "row", ["P4", "P4,3", "P4,3,1,0", "P4,3,1,", "P4; 3; dead", "P4,pending,", "#P4,3,1", ",,1"]
)
@pytest.mark.parametrize("line", [2, 5])
def test_ambiguous_first_or_last_row_is_invalid_not_skipped(save_file, row, line):
    lines = VALID_CSV.splitlines()
    lines.insert(line - 1, row)
    path = save_file("\n".join(lines))
    assert f"row {line}" in get_error_message(path, id="id")
    cohort = read(path, id="id", skip_invalid=True)
    assert (format_outcomes(cohort), cohort.read_report.rows, cohort.read_report.skipped) == (
        "5 7+ 9",
        4,
        1,
    )


@pytest.mark.parametrize("other_surgery", ["Partial", "Type 2"])
def test_last_row_labelled_total_does_not_depend_on_other_rows(save_file, other_surgery):
    rows = [f"{other_surgery},P1,5,1", f"{other_surgery},P2,7,0", "Total,P3,9,1"]
    path = save_file("\n".join(["surgery,id,time,died", *rows]))
    assert format_outcomes(read(path, id="id")) == "5 7+ 9"


def test_ambiguous_total_row_without_id_is_rejected(save_file):
    assert "may be a total or a patient" in get_error_message(save_file(VALID_CSV + "Total,21,1\n"))


def test_separator_other_than_comma_is_reported(save_file):
    assert "separator is ';'" in format_notes(read(save_file(VALID_CSV.replace(",", ";"))))


def test_row_numbers_count_lines_of_multiline_cells(save_file):
    text = 'time,died,note\n5,1,"one,\ntwo"\n' + "6,0,\n" * 1200 + "-1,1,\n"
    assert "row 1204 ('-1')" in get_error_message(save_file(text))


@pytest.mark.parametrize(
    "remaining_rows", ['6,0,3"\n7,1,x\n', "6,0,x\n7,1,x\n", "6,0,x\n" * 30_000], ids=len
)
def test_unbalanced_quote_that_merges_rows_is_rejected(save_file, remaining_rows):
    message = get_error_message(
        save_file('time,died,note\n4,1,x\n5,1,"big\n' + remaining_rows), skip_invalid=True
    )
    assert "row 3" in message
    assert "quote" in message


def test_second_header_in_different_order_is_rejected(save_file):
    path = save_file("time,died,age\n5,1,60\nage,died,time\n70,1,9\n")
    assert "Row 3" in get_error_message(path, AGE, skip_invalid=True)


def test_names_match_normalized_and_are_reported_verbatim(save_file):
    cohort = read(save_file(" Follow-up Days ,DIED\n5,1\n"), time="follow_up_days")
    assert cohort.read_report.time_columns == ("Follow-up Days",)
    assert cohort.read_report.event_column == "DIED"


def test_missing_column_error_suggests_name_and_option(save_file):
    assert "Did you mean 'time'?" in get_error_message(save_file(VALID_CSV), time="tiem")
    assert "--column age=" in get_error_message(save_file(VALID_CSV), AGE)
    assert "'id', 'time', 'died'" in get_error_message(
        save_file(VALID_CSV), time="os", event="status"
    )


def test_duplicate_required_column_is_rejected(save_file):
    assert "columns 1 and 3" in get_error_message(save_file("time,died,time\n1,1,2\n"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_non_utf_8_file_requires_encoding_option(save_file, encoding):
    path = save_file(VALID_CSV.replace("P1", "É1").encode(encoding))
    assert "--encoding" in get_error_message(path)
    assert read(path, id="id", encoding=encoding).ids == ["é1", "p2", "p3"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"time,died\n\n", "no patients"),
        (b"time,died\n1,1,1\n", "No row is usable"),
        (bytes(range(256)), "not utf-8 text"),
        (gzip.compress(VALID_CSV.encode(), mtime=0), "unpack"),
        (b"PK\x03\x04broken", "damaged"),
        (b"\xd0\xcf\x11\xe0broken", "damaged"),
        (b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "password"),
        (b"PAR1\x15broken", "damaged"),
        (b"$FL2broken", "damaged"),
        (b"<stata_dta>broken", "damaged"),
        (b"<html><table>", "HTML"),
    ],
)
def test_unreadable_file_error_names_cause(save_file, content, cause):
    assert cause in get_error_message(save_file(content), skip_invalid=True)


def test_non_file_path_is_rejected(tmp_path):
    assert "Cannot open" in get_error_message(tmp_path / "absent.csv")
    assert "directory" in get_error_message(str(tmp_path))
    assert "not its contents" in get_error_message(VALID_CSV)


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_FILE_BYTES"])
def test_size_limits_are_enforced(save_file, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 2)
    assert "more than 2 " in get_error_message(save_file(VALID_CSV))


def test_high_cardinality_column_keeps_order(save_file):
    times = [*range(60_000), 3, 59_999]
    cohort = read(save_file("time,died\n" + "".join(f"{time},1\n" for time in times)))
    assert cohort.time.tolist() == times

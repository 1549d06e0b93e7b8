"""From an LMS's download and its export to the file that it imports."""

import csv
import zipfile

import pytest

from tests.grading.classroom import grade, read_csv, refusal, run, scoring, write_folder, write_zip

CANVAS_ZIP = {
    "okaformina_48213_9917345_lab01.ipynb": scoring(4),
    "peñajosé_LATE_48214_9917346_lab01.ipynb": scoring(0),
    "liwei_48215_9917347_lab01.ipynb": "",
}
CANVAS = """\
Student,ID,SIS User ID,SIS Login ID,Section,Lab 10 (5530),Lab 1 (5521),Current Score
,,,,,,Manual Posting,
    Points Possible,,,,,7.00,10.00,(read only)
"Okafor, Mina",48213,007,mokafor,A,6.00,,85.71
"Peña, José",48214,008,jpena,A,,,
"Li, Wei",48215,009,wli,A,,EX,
"Ng, Tom",48216,010,tng,A,,,
"Student, Test",9,,abc,A,,,
"""
MOODLE_ZIP = {
    "Mina Okafor_70412_assignsubmission_file/lab01.ipynb": scoring(4),
    "Wei Li_70413_assignsubmission_file_lab01.ipynb": scoring(5),
}
MOODLE_ROWS = """
{0}70412,"Mina Okafor",m@example.org,"Submitted for grading - 2 hours late",,{1},Yes,Monday,-,
{0}70413,"Wei Li",w@example.org,"Submitted for grading",,{1},Yes,Monday,-,"See me"
{0}70414,"Tom Ng",t@example.org,"No submission",,{1},Yes,-,-,
"""
MOODLE = (
    '\ufeffIdentifier,"Full name","Email address",Status,Grade,"Maximum Grade",'
    '"Grade can be changed","Last modified (submission)","Last modified (grade)",'
    '"Feedback comments"'
) + MOODLE_ROWS.format("Participant ", "100.00")
GERMAN_MOODLE = (
    "\ufeffID,Vollständiger Name,E-Mail-Adresse,Status,Bewertung,Bestwertung,"
    "Bewertung kann geändert werden,Zuletzt geändert (Abgabe),Zuletzt geändert (Bewertung),"
    "Feedback als Kommentar"
) + MOODLE_ROWS.format("Teilnehmer/in", '"5,00"')
BLACKBOARD_COLUMN = "Lab 1 [Total Pts: 5 Score] |880417"
BLACKBOARD = f"""\
"Last Name"\t"First Name"\t"Username"\t"Student ID"\t"{BLACKBOARD_COLUMN}"
"Okafor"\t"Mina"\t"mokafor"\t"007"\t"Needs Grading"
"Ng"\t"Tom"\t"tng"\t"010"\t""
""".encode("utf-16")
BRIGHTSPACE = """\
OrgDefinedId,Last Name,First Name,Lab 1 Points Grade <Numeric MaxPoints:5>,End-of-Line Indicator
#007,Okafor,Mina,,#
#008,Kim,Sam,,#
#009,Kim,Sam,,#
"""


@pytest.fixture
def graded(tmp_path):
    def with_export(files, export=None, *options):
        if export is not None:
            write_folder(tmp_path, {"export.csv": export})
            options = ("--roster", tmp_path / "export.csv", *options)
        return grade(write_zip(tmp_path / "download.zip", files), tmp_path / "out", *options)

    return with_export


@pytest.fixture
def said(tmp_path):
    """What the command prints."""

    def with_export(files, export=None, *options):
        if export is not None:
            write_folder(tmp_path, {"export.csv": export})
            options = ("--roster", tmp_path / "export.csv", *options)
        download = write_zip(tmp_path / "download.zip", files)
        result = run("grade", download, "--lab", 1, "--out", tmp_path / "out", *options)
        assert result.exit_code == 0, result.output
        return result.output

    return with_export


def warnings(output):
    return output.partition("WARNING")[2]


def table(path):
    return list(csv.reader(path.read_text(encoding="utf-8-sig").splitlines()))


def column(path, key, value):
    return {row[key]: row[value] for row in read_csv(path)}


def statuses(rows):
    return {student: row["status"] for student, row in rows.items()}


def import_files(tmp_path):
    return {path.name for path in (tmp_path / "out").glob("*.csv")} - {"grades.csv"}


@pytest.mark.parametrize("files", [CANVAS_ZIP, MOODLE_ZIP], ids=["Canvas", "Moodle"])
def test_there_is_no_import_file_without_an_export(said, files, tmp_path):
    assert "--roster" in said(files)
    assert not import_files(tmp_path)


def test_a_canvas_export_changes_in_one_column_and_shows_who_is_missing(graded, tmp_path):
    assert statuses(graded(CANVAS_ZIP, CANVAS)) == {
        "Li, Wei": "unreadable",
        "Ng, Tom": "missing",
        "Okafor, Mina": "graded",
        "Peña, José": "graded",
    }
    assert table(tmp_path / "out" / "canvas.csv") == [
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", "Lab 1 (5521)"],
        ["Points Possible", "", "", "", "", "10"],
        ["Okafor, Mina", "48213", "007", "mokafor", "A", "8"],
        ["Peña, José", "48214", "008", "jpena", "A", "0"],
    ]


def test_an_excusal_is_never_replaced_and_each_changed_score_is_listed(said, tmp_path):
    files = CANVAS_ZIP | {"liwei_48215_9917347_lab01.ipynb": scoring(5)}
    export = CANVAS.replace("6.00,,", "6.00,9.50,").replace("jpena,A,,", "jpena,A,,0.00")
    output = said(files, export)
    assert "48215" not in column(tmp_path / "out" / "canvas.csv", "ID", "Lab 1 (5521)")
    assert "they are excused: Li, Wei" in output
    assert warnings(output).splitlines()[1:] == ["  Okafor, Mina: 9.50 to 8"]


@pytest.mark.parametrize(
    ("files", "export"),
    [
        (CANVAS_ZIP, CANVAS.replace("10.00", "ten")),
        (MOODLE_ZIP, MOODLE.replace("100.00", "Pass or fail")),
        ({"Mina Okafor.ipynb": scoring(4)}, BRIGHTSPACE.replace(" <Numeric MaxPoints:5>", "")),
    ],
    ids=["Canvas", "Moodle", "Brightspace"],
)
def test_an_unknown_maximum_is_asked_for_and_remembered(said, files, export, tmp_path):
    assert "--out-of" in warnings(said(files, export))
    assert not import_files(tmp_path)
    for options in (["--out-of", 50], []):
        said(files, export, *options)
        (written,) = (tmp_path / "out").glob("[cmb]*.csv")
        assert any("40" in row for row in table(written))


def test_a_plain_folder_fills_an_export_by_login_or_name(graded, tmp_path):
    files = {"mokafor.ipynb": scoring(4), "Jose Pena.ipynb": scoring(3), "who.ipynb": scoring(5)}
    rows = graded(files, CANVAS)
    assert (rows["who"]["status"], rows["who"]["score"]) == ("review", "5")
    filled = column(tmp_path / "out" / "canvas.csv", "ID", "Lab 1 (5521)")
    assert filled == {"": "10", "48213": "8", "48214": "6"}


def test_a_column_with_another_title_can_be_named(graded, tmp_path):
    graded(CANVAS_ZIP, CANVAS.replace("Lab 1 (", "Memory ("), "--column", "memory")
    assert column(tmp_path / "out" / "canvas.csv", "ID", "Memory (5521)")["48213"] == "8"


@pytest.mark.parametrize(
    "title", ["Pre-lab 1 quiz", "Lab 1 redo", "Lab 1.1", "Lab 1 - Part 2", "Lab 11"]
)
def test_a_column_that_only_resembles_the_lab_is_not_taken(said, title, tmp_path):
    assert f"'{title}'" in warnings(said(CANVAS_ZIP, CANVAS.replace("Lab 1 (", f"{title} (")))
    assert not import_files(tmp_path)


@pytest.mark.parametrize(
    "title", ["LAB #01", "lab1", "lab01_estimate_memory", "Lab 1: Estimate GPU memory"]
)
def test_the_labs_own_name_is_an_exact_match(graded, title, tmp_path):
    graded(CANVAS_ZIP, CANVAS.replace("Lab 1 (", f"{title} (").replace("Lab 10 (", "Pre-lab 1 ("))
    assert column(tmp_path / "out" / "canvas.csv", "ID", f"{title} (5521)")["48213"] == "8"


def test_a_named_column_is_remembered_for_its_own_lms(graded, tmp_path):
    export = CANVAS.replace("Lab 1 (", "Homework 3 (").replace("Lab 10 (", "Lab 1 (")
    graded(CANVAS_ZIP, export, "--column", "Homework 3")
    graded(MOODLE_ZIP, MOODLE)
    assert column(tmp_path / "out" / "moodle.csv", "Full name", "Grade")["Wei Li"] == "100"
    graded({"ngtom_48216_9917350_lab01.ipynb": scoring(3)}, export)
    assert column(tmp_path / "out" / "canvas.csv", "ID", "Homework 3 (5521)")["48216"] == "6"


@pytest.mark.parametrize("exports", [(CANVAS, MOODLE), (None, None)], ids=["exports", "none"])
def test_one_person_in_two_lmss_is_one_student(graded, exports):
    graded(CANVAS_ZIP, exports[0])
    rows = graded({"Mina Okafor_70412_assignsubmission_file/a.ipynb": scoring(5)}, exports[1])
    assert [row["score"] for name, row in rows.items() if "kafor" in name] == ["5"]


def test_an_import_file_goes_once_one_of_its_scores_is_no_longer_right(graded, said, tmp_path):
    graded(CANVAS_ZIP, CANVAS)
    graded({"Tom Ng_70414_assignsubmission_file/a.ipynb": scoring(5)}, MOODLE)
    assert "canvas.csv" in import_files(tmp_path)
    assert "canvas.csv" in warnings(
        said({"Mina Okafor_70412_assignsubmission_file/a.ipynb": scoring(5)}, MOODLE)
    )
    assert "canvas.csv" not in import_files(tmp_path)


def test_moodle_gets_feedback_files(graded, tmp_path):
    graded(MOODLE_ZIP, MOODLE)
    with zipfile.ZipFile(tmp_path / "out" / "moodle_feedback.zip") as archive:
        assert archive.namelist() == [
            "Mina Okafor_70412_assignsubmission_file/feedback.html",
            "Wei Li_70413_assignsubmission_file_/feedback.html",
        ]
        assert b"4 out of 5" in archive.read(archive.namelist()[0])


def test_a_moodle_worksheet_is_filled_in_and_keeps_its_comments(graded, tmp_path):
    rows = graded(MOODLE_ZIP, MOODLE)
    assert (rows["Mina Okafor"]["late"], rows["Tom Ng"]["status"]) == ("late", "missing")
    worksheet = tmp_path / "out" / "moodle.csv"
    assert worksheet.read_bytes().startswith(b"\xef\xbb\xbfIdentifier,")
    assert [(row["Grade"], row["Feedback comments"]) for row in read_csv(worksheet)] == [
        ("80", "To revisit: calculate_activation_memory."),
        ("100", "See me"),
    ]


def test_a_grade_that_moodle_would_skip_is_named_and_not_counted(said, tmp_path):
    output = said(MOODLE_ZIP, MOODLE.replace(",Yes,", ",No,", 1))
    assert "moodle.csv has 1 score" in output and "cannot be changed: Mina Okafor (80)" in output
    assert [row["Full name"] for row in read_csv(tmp_path / "out" / "moodle.csv")] == ["Wei Li"]


def test_a_moodle_maximum_is_found_among_stray_rows(graded, tmp_path):
    graded(MOODLE_ZIP, MOODLE.replace("100.00", "", 1) + "Total,,,,,300\n")
    assert read_csv(tmp_path / "out" / "moodle.csv")[0]["Grade"] == "80"


def test_a_translated_moodle_worksheet_is_filled_in(graded, tmp_path):
    assert graded(MOODLE_ZIP, GERMAN_MOODLE)["Tom Ng"]["status"] == "missing"
    assert [row["Bewertung"] for row in read_csv(tmp_path / "out" / "moodle.csv")] == ["4", "5"]


def test_a_blackboard_export_is_filled_in_by_username(graded, tmp_path):
    rows = graded({"Lab 1_mokafor_attempt_2026-03-02-21-14-09_lab.ipynb": scoring(4)}, BLACKBOARD)
    assert statuses(rows) == {"mokafor": "graded", "Tom Ng": "missing"}
    filled = column(tmp_path / "out" / "blackboard.csv", "Username", BLACKBOARD_COLUMN)
    assert filled == {"mokafor": "4"}


def test_brightspace_is_matched_by_name_and_namesakes_are_left_to_the_instructor(graded, tmp_path):
    files = {
        "30518-77204 - Mina Okafor - Mar 2, 2026 914 PM/lab01.ipynb": scoring(4),
        "30519-77204 - Sam Kim - Mar 2, 2026 914 PM/lab01.ipynb": scoring(5),
    }
    rows = graded(files, BRIGHTSPACE)
    assert [row["status"] for row in rows.values() if row["score"] == "5"] == ["review"]
    assert table(tmp_path / "out" / "brightspace.csv")[1:] == [
        ["#007", "Okafor", "Mina", "4", "#"],
    ]


def test_brightspace_is_matched_by_an_id_within_the_name(graded, tmp_path):
    files = {"111-500 - Ida Vance 900000001- Feb 3, 2026 915 PM/lab.ipynb": scoring(4)}
    graded(files, BRIGHTSPACE + "#900000001,Vance,Ida,,#\n#900000002,Vance,Ida,,#\n")
    assert table(tmp_path / "out" / "brightspace.csv")[1:] == [
        ["#900000001", "Vance", "Ida", "4", "#"]
    ]


@pytest.mark.parametrize("title", ["SID", "Campus ID", "Student number"])
def test_a_file_named_by_any_id_on_the_list_is_matched(graded, title):
    rows = graded({"B700001.ipynb": scoring(4)}, f"Name,{title}\nAna Ruiz,B700001\nTom Ng,B7\n")
    assert statuses(rows) == {"B700001": "graded", "Tom Ng": "missing"}


TEAMS = """\
Identifier,Full name,Email address,Status,Group,Grade,Maximum Grade,Last modified (grade)
Participant 7,Alfred King,a@example.org,No submission,Team Blue,,10.00,-
Participant 8,Mina Okafor,m@example.org,Submitted,Team_Red,,10.00,-
Participant 9,Wei Li,w@example.org,Submitted,Team_Red,,10.00,-
"""
TEAM_RED = {"Team Red_7_assignsubmission_file/lab.ipynb": scoring(4)}
IN_GERMAN = "ID,Name,E-Mail-Adresse,Status,Gruppe,Bewertung,Bestwertung,Geändert (Bewertung)\n"


@pytest.mark.parametrize(
    "worksheet", [TEAMS, IN_GERMAN + TEAMS.partition("\n")[2]], ids=["en", "de"]
)
def test_a_moodle_groups_mark_goes_to_its_members(graded, worksheet, tmp_path):
    rows = graded(TEAM_RED, worksheet)
    assert statuses(rows) == {"Alfred King": "missing", "Mina Okafor": "graded", "Wei Li": "graded"}
    assert rows["Wei Li"]["notes"] == ""
    filled = [(row[0], row[5]) for row in table(tmp_path / "out" / "moodle.csv")[1:]]
    assert filled == [("Participant 8", "8"), ("Participant 9", "8")]
    with zipfile.ZipFile(tmp_path / "out" / "moodle_feedback.zip") as archive:
        assert archive.namelist() == ["Team Red_7_assignsubmission_file/feedback.html"]


@pytest.mark.parametrize("group", ["Team Red", "Red Pandas", "King Crabs"])
def test_a_groups_number_is_never_taken_for_a_participants(graded, group, tmp_path):
    files = {f"{group}_7_assignsubmission_file/lab.ipynb": scoring(4)}
    assert graded(files, TEAMS.replace("Team_Red", "Team Green"))[group]["status"] == "review"
    assert read_csv(tmp_path / "out" / "moodle.csv") == []


def test_a_username_is_not_cut_short_to_another_students(graded, tmp_path):
    export = BLACKBOARD.decode("utf-16").replace("mokafor", "t_ng").replace('"tng"', '"ng"')
    graded({"Lab 1_t_ng_attempt_2026-03-02-21-14-09_lab.ipynb": scoring(4)}, export)
    assert read_csv(tmp_path / "out" / "blackboard.csv") == []


def test_loose_files_of_one_student_are_one_submission_and_a_pairs_file_is_held(graded):
    files = {
        "mokafor.ipynb": scoring(2),
        "mokafor (1).ipynb": scoring(4),
        "Wei Li - Tom Ng.ipynb": scoring(5),
    }
    rows = graded(files, CANVAS)
    assert (rows["Okafor, Mina"]["status"], rows["Okafor, Mina"]["score"]) == ("graded", "4")
    assert rows["Wei Li - Tom Ng"]["status"] == "review"


def test_blind_marking_on_moodle_is_matched_by_number(graded, tmp_path):
    worksheet = (
        "Identifier,Status,Grade,Maximum Grade,Last modified (grade)\nParticipant 7,Sent,,5,-"
    )
    graded({"Participant_7_assignsubmission_file/lab.ipynb": scoring(4)}, worksheet)
    assert column(tmp_path / "out" / "moodle.csv", "Identifier", "Grade") == {"Participant 7": "4"}


@pytest.mark.parametrize("options", [[], ["--column", "Assignment:Lab 1 (Real)"]])
def test_a_moodle_course_gradebook_is_filled_in(graded, options, tmp_path):
    export = (
        "First name,Last name,Email address,Assignment: Lab 1 (Real),Course total (Real)\n"
        "Mina,Okafor,m@example.org,-,3.00\nTom,Ng,t@example.org,-,-\n"
    )
    graded(MOODLE_ZIP, export, "--out-of", 5, *options)
    assert table(tmp_path / "out" / "moodle.csv") == [
        ["First name", "Last name", "Email address", "Assignment: Lab 1 (Real)"],
        ["Mina", "Okafor", "m@example.org", "4"],
    ]


def test_a_plain_list_shows_who_is_missing(graded):
    files = {"lab01_mina_okafor.ipynb": scoring(4), "Copy of lab01 - Wei Li.ipynb": scoring(4)}
    rows = graded(files, "Name\nOkafor, Mina\nWei Li\nTom Ng\n")
    assert sorted(statuses(rows).values()) == ["graded", "graded", "missing"]
    assert (rows["Tom Ng"]["status"], rows["Tom Ng"]["score"]) == ("missing", "")


@pytest.mark.parametrize(
    ("export", "options", "words"),
    [
        (CANVAS.replace("Lab 10 (", "Lab 1 ("), ["--column", "Lab 1"], "several columns"),
        (CANVAS, ["--out-of", 20], "is out of 10"),
        (CANVAS, ["--accept", "Nobody"], "not among these students"),
        (CANVAS, ["--column", "Lab one"], "no column called 'Lab one'"),
        (BLACKBOARD, ["--column", "Essay"], "no column called 'Essay'"),
        (MOODLE, ["--column", "Essay"], "grade column"),
        (CANVAS[:-22], [], "not a whole CSV file"),
        (CANVAS.replace('"Li, Wei"', "Li, Wei") + "a,b,c,d,e,f,g,h,i", [], "more cells than"),
        ("Fruit,Price\napple,3\n", [], "no column that names the students"),
        ("Name\n", [], "lists no students"),
        ("Имя,Оценка\n Иван,3\n".encode("cp1251"), [], "--encoding"),
        (CANVAS, ["--encoding", "russian"], "is not an encoding"),
        (b"PK\x03\x04\x14\x00", [], "Save the spreadsheet as CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_an_export_that_cannot_be_used_is_refused_before_grading(export, options, words, tmp_path):
    write_folder(tmp_path, {"export.csv": export})
    arguments = ["--out", tmp_path / "out", "--roster", tmp_path / "export.csv", *options]
    assert words in refusal("grade", write_zip(tmp_path / "z", CANVAS_ZIP), "--lab", 1, *arguments)
    assert not (tmp_path / "out").exists()

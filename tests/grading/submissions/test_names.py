"""Laws of the names that an LMS gives, and of sorting files by student."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ai_foundations.grading.lms import labels
from ai_foundations.grading.submissions import Entry, Identity, LayoutHints, find_submissions
from ai_foundations.utils.errors import InputError
from tests.grading.classroom import STEM

NAMES = st.from_regex(r"[A-Zé李][a-zñ']{2,8}([ _-][A-Z][a-zö]{2,8}){0,2}", fullmatch=True).filter(
    lambda name: name.lower() not in {"lab", "homework", "assignment"}
)
IDS = st.integers(1, 10**9).map(str)
FILES = st.text("ab1_ -().", max_size=12).map(lambda text: f"x{text}.ipynb")
PIECES = ["_", " - ", "-", "1", "2026", "a", "LATE", "anon", "assignsubmission", "attempt", "Mar "]
PIECES += ["2026-03-02-21-14-09", "2026-13-45-99-99-99", ".txt", ".ipynb", "\n", "٣", "²", "lab1"]
ODD_NAMES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=9).map("".join)


def label(name):
    return labels({name: Entry((name,))})[name]


@given(NAMES, st.booleans(), IDS, IDS, FILES)
def test_canvas_names(name, late, user, upload, file):
    found = label(f"{name}{'_LATE' * late}_{user}_{upload}_{file}")
    assert (found.identity, found.late) == (Identity(name, "canvas", user), late)


@given(NAMES, IDS, st.one_of(st.sampled_from(["", "_"]), FILES.map("_{}".format)))
def test_moodle_names(name, user, ending):
    found = label(f"{name}_{user}_assignsubmission_file{ending}")
    assert found.identity == Identity(name, "moodle", user)


@given(NAMES, IDS, st.lists(st.datetimes().filter(lambda t: t.year > 1999), min_size=2, max_size=2))
def test_brightspace_names_sort_by_their_time(name, user, times):
    times = [time.replace(second=0, microsecond=0) for time in times]
    first, second = (
        label(f"{user}-77 - {name} - {t:%b} {t.day}, {t.year} {t.hour % 12 or 12}{t:%M %p}")
        for t in times
    )
    assert first.identity == Identity(name, "brightspace", user)
    assert (first.attempt < second.attempt) == (times[0] < times[1])


@pytest.mark.parametrize("name", ["lab_1_2026_mina.ipynb", "mina_01_02_lab.ipynb", "a - b - 2026"])
def test_a_name_that_a_person_chose_has_no_label(name):
    assert not labels({name: Entry((name,))})


@given(st.sets(st.lists(ODD_NAMES, min_size=1, max_size=3).map(tuple), max_size=8))
def test_every_file_belongs_to_exactly_one_student(paths):
    entries = [Entry(parts, source="/no such file") for parts in sorted(paths)]
    hints = LayoutHints(STEM, [STEM], labels, is_work=lambda _: True, is_listed=lambda _: False)
    try:
        submissions = find_submissions(entries, hints)
    except InputError as error:
        assert "one student's or several" in str(error)
        return
    owned = [upload.entry.parts for submission in submissions for upload in submission.uploads]
    assert sorted(owned) == sorted(paths)
    assert len({submission.student for submission in submissions}) == len(submissions)

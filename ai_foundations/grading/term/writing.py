"""Writes the term's table and its import file."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from ai_foundations.course import find_lab
from ai_foundations.display.numbers import counted
from ai_foundations.grading import lms, reports
from ai_foundations.grading.lms.tables import check_encoding
from ai_foundations.grading.merging import Notices
from ai_foundations.grading.nbgrader.configuration import course_around
from ai_foundations.grading.results import Mark, Result, points, some
from ai_foundations.grading.sharing import withdraw_imports
from ai_foundations.grading.submissions import Identity
from ai_foundations.grading.term.columns import (
    Column,
    columns_of,
    given_maximums,
    own_sheet,
    with_maximum,
)
from ai_foundations.grading.term.labs import GradedLab, graded_labs
from ai_foundations.grading.term.students import Student, students_of
from ai_foundations.utils.errors import InputError


@dataclass(frozen=True)
class TermRequest:
    """What the instructor asked for. `columns` and `out_of` are by title."""

    out: Path
    folders: Sequence[Path] = ()
    roster: Path | None = None
    columns: Mapping[str, Sequence[int]] = field(default_factory=dict)
    out_of: Mapping[str, float] = field(default_factory=dict)
    replaces_scores: bool = False
    encoding: str | None = None


def write_term(request: TermRequest, on_wait: Callable[[Path], None]) -> Notices:
    """`out` is the import file if the roster is an LMS's export, and otherwise the table."""
    notices, out = Notices(), request.out
    _check(request)
    roster = _roster(request, notices)
    course = next(filter(None, (course_around(p, 0) for p in (*request.folders, Path()))), None)
    home = course or Path.cwd()
    places = request.folders or [Path() if home == Path.cwd() else home]
    labs = graded_labs(places, course, notices, on_wait)
    chosen = earlier = reports.term_columns(home)
    for title, numbers in request.columns.items():
        chosen = chosen.with_column(title, [find_lab(each, course).number for each in numbers])
    students = students_of(labs, roster)
    _find_excused(students, labs, roster)
    columns, chosen = _columns(labs, roster, chosen, request.out_of, notices)
    for column in columns:
        _excuse(students, column.labs, column.sheet)
    notices.remarks += [_summary(graded, students) for graded in labs]
    files = {}
    filled: list[tuple[lms.FilledColumn, reports.WrittenScores]] = []
    if roster and roster.lms:
        filled = list(_filled(columns, labs, students, roster, request, notices))
        sheets = [each for each, _ in filled]
        files[out.name] = lms.import_text(roster.lms, sheets) if filled else ""
        notices.remarks += _advice(sheets, out)
    table = out.with_name(f"{out.stem}-table{out.suffix}") if files else out
    files[table.name] = lms.csv_text(_table(students, labs, chosen))
    with reports.locked(out.parent, on_wait), closing(reports.Staging(out.parent)) as staging:
        for name in filter(files.get, files):
            staging.write(name, files[name])
        copies = staging.publish(obsolete=files)
    for each, written in filled:
        written.save(each, request.replaces_scores)
    shared = [each.folder for each in labs if chosen.shared_by(each.lab.number)]
    withdraw_imports(shared, lms.SYSTEMS, notices)
    if chosen != earlier:
        chosen.save(home)
        notices.remarks.append(f"Your columns are remembered in {home / reports.COLUMNS_FILE}.")
    notices.remarks += [f"The file that was there is kept as {path}." for path in copies]
    notices.remarks.append(f"Wrote {table}, a table of {counted(len(students), 'student')}.")
    if files[out.name] and table != out:
        notices.remarks.append(f"Wrote {out}, the file to import.")
    elif table != out:
        notices.warnings.append("There is no import file, because it would set no score.")
    return notices


def _check(request: TermRequest) -> None:
    out, roster = request.out, request.roster
    check_encoding(request.encoding)
    if out.is_dir() or out.suffix.lower() != ".csv":
        raise InputError(f"--out is the name of a CSV file to write, such as term.csv, not {out}.")
    if roster and roster.resolve() == out.resolve():
        raise InputError(f"{out} is your export. Give another --out.")
    ours = ("grades", *(system.name for system in lms.SYSTEMS))
    if out.stem.lower() in ours and reports.lab_graded_in(out.parent):
        raise InputError(f"{out} belongs to one lab's results. Give another --out.")


def _roster(request: TermRequest, notices: Notices) -> lms.Roster | None:
    roster = lms.read_roster(request.roster, request.encoding) if request.roster else None
    if roster and roster.is_worksheet:
        raise InputError(
            f"{request.roster} is one assignment's worksheet. For a term, export the course's "
            "grades as a plain text file, and give that."
        )
    if roster and (remark := roster.table.remark):
        (notices.remarks if request.encoding else notices.warnings).append(remark)
    if not (roster and roster.lms):
        if request.out_of:
            raise InputError("--out-of is for an import file. Give your LMS's export as --roster.")
        notices.remarks.append(
            "There is no import file. For one, give your LMS's grade export with --roster."
        )
    return roster


def _find_excused(
    students: Sequence[Student], labs: Sequence[GradedLab], roster: lms.Roster | None
) -> None:
    """By the term's export, or else by the one that each lab was graded with."""
    for graded in labs:
        number = graded.lab.number
        if sheet := own_sheet(graded, roster):
            _excuse(students, [number], sheet)
        elif sheet := own_sheet(graded, graded.roster):
            people = graded.people(graded.roster)
            for student in (each for each in students if number in each.results):
                person = people.get(student.results[number].student)
                if person and lms.is_excused(sheet.cell_of(person)):
                    student.excused.add(number)


def _excuse(students: Sequence[Student], labs: Sequence[int], sheet: lms.ImportTemplate) -> None:
    for student in students:
        if student.person and lms.is_excused(sheet.cell_of(student.person)):
            student.excused |= set(labs)


def _summary(graded: GradedLab, students: Sequence[Student]) -> str:
    counts = Counter(each.standing(graded.lab.number) or "graded" for each in students)
    said = ", ".join(f"{count} {word}" for word, count in counts.most_common())
    return f"Lab {graded.lab.number}, from {graded.folder}: {said}."


def _columns(
    labs: Sequence[GradedLab],
    roster: lms.Roster | None,
    chosen: reports.TermColumns,
    out_of: Mapping[str, float],
    notices: Notices,
) -> tuple[list[Column], reports.TermColumns]:
    """The labs' columns, and what to remember of them."""
    if not (roster and roster.lms):
        return [], chosen
    columns = columns_of(labs, roster, chosen, notices)
    maximums = given_maximums(
        [with_maximum(each, labs, roster, chosen) for each in columns], out_of
    )
    for column in columns:
        stated = column.sheet.out_of
        if stated and maximums.get(column.title, stated) != stated:
            raise InputError(
                f"The export says that '{column.title}' is out of {points(stated)}. "
                "Leave out --out-of."
            )
    for column in (each for each in columns if len(each.labs) > 1):
        chosen = chosen.with_column(column.title, column.labs)
    chosen = replace(chosen, out_of={**chosen.out_of, **maximums})
    return [with_maximum(each, labs, roster, chosen) for each in columns], chosen


def _filled(
    columns: Sequence[Column],
    labs: Sequence[GradedLab],
    students: Sequence[Student],
    roster: lms.Roster,
    request: TermRequest,
    notices: Notices,
) -> Iterator[tuple[lms.FilledColumn, reports.WrittenScores]]:
    """Each column that gets a score, and those that it was given before."""
    assert roster.lms
    for column in columns:
        title, sheet = column.title, column.sheet
        if absent := sorted(set(column.labs) - {graded.lab.number for graded in labs}):
            notices.warnings.append(
                f"'{title}' is not in the import file, because lab {absent[0]} has no results yet."
            )
        elif not sheet.out_of:
            notices.warnings.append(
                f"'{title}' is not in the import file, because the export does not say what it is "
                f'out of. Run this again with its maximum, as in --out-of "{title}=100".'
            )
        else:
            folders = [graded.folder for graded in labs if graded.lab.number in column.labs]
            written = reports.WrittenScores(folders, roster, sheet)
            filled = _fill(column, students, roster.lms, written, request.replaces_scores, notices)
            if filled.rows:
                yield filled, written


def _fill(
    column: Column,
    students: Sequence[Student],
    system: lms.Lms,
    written: reports.WrittenScores,
    replaces_scores: bool,
    notices: Notices,
) -> lms.FilledColumn:
    """A score in the LMS stands, unless an import file had it for that student."""
    results, people = [], {}
    left_out: dict[str, list[str]] = defaultdict(list)
    uses = Counter(student.name for student in students)
    for at, student in enumerate(students, 1):
        name = student.name if uses[student.name] == 1 else f"{student.name} ({student.id or at})"
        if obstacle := student.obstacle(column.labs):
            left_out[obstacle] += [name] if student.person else []
            continue
        parts = [student.results[lab] for lab in column.labs]
        marks = tuple(Mark("", part.max_score, part.score) for part in parts)
        results.append(Result(name, Identity(name), marks))
        if student.person:
            people[name] = student.person
    theirs = written.not_ours(people) - written.still_to_change(people)
    standing = set[str]() if replaces_scores else theirs
    filled = lms.fill_column(system, column.sheet, results, people, standing)
    header = column.sheet.header
    labs = " + ".join(f"lab {number}" for number in column.labs)
    lines = [
        f"'{header}' gets {counted(len(filled.rows), 'score')} from {labs}, out of "
        f"{points(column.sheet.out_of)}."
    ]
    lines += [
        f"  Left out, as {why}: {some(who)}."
        for why, who in (left_out | filled.left_out).items()
        if who
    ]
    notices.remarks.append("\n".join(lines))
    lost, overruled = filled.left_as_they_are(written.not_changed(people))
    notices.warnings += lms.lost_changes(column.sheet, lost)
    if overruled:
        notices.warnings.append(
            f"Under '{header}' the LMS has other scores, which are left as they are: "
            f"{some(overruled, 10)}. To change all such scores, add --replace."
        )
    if filled.changes:
        heading = f"Under '{header}', this changes scores that the export already has:"
        notices.warnings.append("\n".join([heading, *filled.changes.values()]))
    return filled


def _advice(filled: Sequence[lms.FilledColumn], out: Path) -> Iterator[str]:
    yield from dict.fromkeys(each.sheet.advice for each in filled if each.sheet.advice)
    if len({frozenset(each.rows) for each in filled}) > 1:
        yield (
            f"Where {out} sets no score, it repeats your export. So import it before anyone "
            "enters another score in those columns."
        )


def _table(
    students: Sequence[Student], labs: Sequence[GradedLab], chosen: reports.TermColumns
) -> list[list[str]]:
    """In the labs' own points. A shared column follows the labs, as their sum."""
    most = {graded.lab.number: graded.max_score for graded in labs}
    columns = [(f"Lab {number}", (number,)) for number in most]
    shared = [(t, its) for t, its in chosen.labs.items() if len(its) > 1 and set(its) <= set(most)]
    titles = (f"{t} (out of {points(sum(most[n] for n in its))})" for t, its in (*columns, *shared))
    rows = [
        [each.name, each.id, *(each.cell(its) for _, its in (*columns, *shared))]
        for each in students
    ]
    return [["student", "id", *titles], *rows]

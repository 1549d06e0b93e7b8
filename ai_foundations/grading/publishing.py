"""Writes a run's results: each student's page, the table, the report and the LMS's import file."""

import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ai_foundations.display.numbers import counted
from ai_foundations.feedback import Lab
from ai_foundations.grading import lms, reports
from ai_foundations.grading.copying import look_for_copying
from ai_foundations.grading.handing_back import write_zips
from ai_foundations.grading.marking import Assignment
from ai_foundations.grading.merging import Notices, with_identical_files_noted
from ai_foundations.grading.nbgrader.gradebook import Gradebook
from ai_foundations.grading.results import Result, points
from ai_foundations.grading.sharing import labs_in_column, withdraw_imports
from ai_foundations.utils.errors import InputError


@dataclass(frozen=True)
class Destination:
    """Where the results go. `sheet` is the import file before it is filled in, if there is one."""

    folder: Path
    assignment: Assignment
    worth: Mapping[str, float]
    earlier: reports.SavedResults
    roster: lms.Roster | None
    people: Mapping[str, lms.Person]
    columns: Mapping[str, reports.ChosenColumn]
    has_new_export: bool
    course: Path | None
    replaces_scores: bool
    sheet: lms.ImportTemplate | None = None
    is_in_shared_column: bool = False


@dataclass(frozen=True)
class Scope:
    """A run left the `kept` students alone, and has a new file or an acceptance for `renewed`."""

    kept: Collection[str]
    renewed: Collection[str]


@dataclass(frozen=True)
class Summary:
    """What a run found and has to say. `files` are the main ones that it wrote."""

    results: Sequence[Result]
    worth: Mapping[str, float]
    tally: reports.Tally
    notices: Notices
    files: Sequence[Path]


def lab_column(lab: Lab, assignment: str, most: float, title: str | None) -> lms.LabColumn:
    """The column to look for, by its `title` or else by any name that the lab has."""
    names = (lab.stem, assignment, f"Lab {lab.number} {lab.title}")
    return lms.LabColumn(lab.number, most, title, names)


def with_import_file(
    bare: Destination, column: str | None, out_of: float | None, notices: Notices
) -> Destination:
    """There is an import file only for an LMS's export, with a known column and a known maximum."""
    assignment, earlier, roster = bare.assignment, bare.earlier, bare.roster
    if not (roster and roster.lms):
        notices.remarks.append(
            "There is no import file. For one, give your LMS's grade export with --roster."
        )
        return bare
    lab, before = assignment.lab, earlier.columns.get(roster.lms.name, reports.ChosenColumn())
    is_another = column is not None and column != before.title
    chosen = reports.ChosenColumn(
        column or before.title, out_of or (None if is_another else before.out_of)
    )
    wanted = lab_column(lab, assignment.name, sum(bare.worth.values()), chosen.title)
    try:
        sheet = roster.lms.sheet(roster.table, wanted)
    except lms.NoColumn as error:
        if column:
            raise
        notices.warnings.append(f"There is no import file. {error}")
        return bare
    title = sheet.header
    if out_of and sheet.out_of and out_of != sheet.out_of:
        raise InputError(
            f"The export says that '{title}' is out of {points(sheet.out_of)}. Leave out --out-of."
        )
    bare = replace(
        bare, columns={**earlier.columns, roster.lms.name: replace(chosen, header=title)}
    )
    if not (maximum := sheet.out_of or chosen.out_of):
        notices.warnings.append(
            f"There is no import file, because the export does not say what '{title}' is out of. "
            "Run this again with its maximum, as in --out-of 100."
        )
        return bare
    return replace(bare, sheet=replace(sheet, out_of=maximum))


def publish(
    results: Sequence[Result],
    scope: Scope,
    destination: Destination,
    book: Gradebook | None,
    notices: Notices,
) -> Summary:
    """Changes no file until all are complete."""
    sharers = _sharers(destination, notices)
    if sharers:
        destination = replace(destination, sheet=None, is_in_shared_column=True)
    lab, worth, earlier = destination.assignment.lab, destination.worth, destination.earlier
    with closing(reports.Staging(destination.folder)) as staging:
        results = _with_pages(results, destination, staging)
        table = destination.roster.table if destination.roster else None
        zips = write_zips(results, earlier, staging, notices)
        saved = reports.SavedResults(lab.number, results, table, destination.columns, zips.batches)
        staging.write(reports.RESULTS_FILE, saved.text())
        results = with_identical_files_noted(results, notices)
        roster, sheet = destination.roster, destination.sheet
        imports: list[str] = []
        record: Callable[[], None] | None = None
        if roster and roster.lms and sheet:
            written = reports.WrittenScores([destination.folder], roster, sheet)
            standing = _standing(scope, destination, sheet, written)
            people, is_new = destination.people, destination.has_new_export
            filled = lms.fill_column(
                roster.lms, sheet, results, people, standing, scope.kept, is_new
            )
            grades = lms.import_file(roster.lms, filled, results, written.not_changed(people))
            staging.write(grades.name, grades.text)
            notices.remarks += grades.remarks
            notices.warnings += grades.warnings
            imports.append(grades.name)
            record = partial(written.save, filled, destination.replaces_scores)
        outdated = _outdated_imports(results, destination, imports, notices)
        if book:
            book.add_notices(results, notices.remarks, notices.warnings)
        tally, copying = reports.Tally(results), look_for_copying(results, destination.assignment)
        if listed := len(copying.students):
            notices.remarks.append(
                f"The report has evidence of copying for {counted(listed, 'student')}. It is a "
                "reason to look, and changes no score."
            )
        said = (notices.remarks, notices.warnings)
        staging.write(
            "report.html", reports.class_report(results, tally, copying, lab, worth, *said)
        )
        staging.write("grades.csv", reports.grades_csv(results, worth))
        if book:
            book.save(results)
        pages = {each.page for each in earlier.results} - {each.page for each in results} - {""}
        copies = staging.publish(pages | outdated | zips.emptied)
    if record:
        record()
    if roster and roster.lms:
        withdraw_imports(sharers, [roster.lms], notices)
    notices.remarks += [f"Your edited copy is kept as {path}." for path in copies]
    files = [
        destination.folder / name
        for name in ("grades.csv", "report.html", "feedback", *imports, *zips.new)
    ]
    return Summary(results, worth, tally, notices, files)


def _with_pages(
    results: Sequence[Result], destination: Destination, staging: reports.Staging
) -> list[Result]:
    """Writes the page of each result that is new or has changed."""
    earlier = {each.student: each for each in destination.earlier.results}
    in_use = [Path(each.page).stem for each in results if each.page]
    names = reports.file_names((each.student for each in results if not each.page), in_use)
    paged = []
    for result in results:
        is_as_before = result.page and result == earlier.get(result.student)
        if result.file and result.has_messages and not is_as_before:
            result = replace(result, page=result.page or f"feedback/{names[result.student]}.html")
            staging.write(result.page, reports.feedback_page(result, destination.assignment.lab))
        paged.append(result)
    return paged


def _sharers(destination: Destination, notices: Notices) -> list[Path]:
    """The folders of the other labs that go into this lab's column."""
    roster, sheet, lab = destination.roster, destination.sheet, destination.assignment.lab.number
    if not (roster and sheet):
        return []
    found = labs_in_column(destination.folder, destination.course, roster, sheet)
    others = {folder: number for folder, number in found.items() if number != lab}
    if others:
        labs = ",".join(map(str, sorted({lab, *others.values()})))
        title = "TITLE" if roster.is_worksheet else sheet.header
        place = "this worksheet" if roster.is_worksheet else f"'{title}'"
        export = "the course's grades" if roster.is_worksheet else "your grades"
        notices.warnings.append(
            f"There is no import file, because labs {labs} go into {place}, and each has only a "
            f"part of its score. To import their sum, export {export} and run:\n"
            "  ai-foundations course grades --roster EXPORT.csv --out term.csv "
            f"--column {shlex.quote(f'{title}={labs}')}\n"
            "If that is a mistake, grade each of them again with its own --roster and --column."
        )
    return list(others)


def _standing(
    scope: Scope,
    destination: Destination,
    sheet: lms.ImportTemplate,
    written: reports.WrittenScores,
) -> set[str]:
    """The students whose score in the LMS stays: it is not ours, or this run is not about them."""
    if destination.replaces_scores:
        return set()
    people = destination.people
    # Earlier releases kept no record of what they wrote, but their scores tell.
    as_before = {
        each.student
        for each in destination.earlier.results
        if not each.has_messages and each.score is not None and each.student in people
        if sheet.shows(people[each.student], sheet.scaled(each))
    }
    theirs = written.not_ours(people) - as_before - set(scope.renewed)
    return (theirs - written.still_to_change(people)) | set(scope.kept)


def _outdated_imports(
    results: Sequence[Result], destination: Destination, written: Collection[str], notices: Notices
) -> set[str]:
    """An earlier run's import files that may have a score which has changed, or is now held."""
    now = {each.student: each for each in results}
    changed = {
        each.identity.lms
        for each in destination.earlier.results
        if each.score is not None and (each.status == "graded" or not each.has_messages)
        if (later := now.get(each.student)) is None
        or (later.status, later.score) != ("graded", each.score)
    }
    outdated = {
        name
        for system in lms.SYSTEMS
        if changed & {system.name, None}
        if (destination.folder / (name := f"{system.name}.csv")).exists()
    } - set(written)
    if destination.is_in_shared_column:  # then its own import file has only a part of the grade
        own = (f"{system.name}.csv" for system in lms.SYSTEMS)
        outdated |= {name for name in own if (destination.folder / name).exists()}
    if outdated:
        advice = " For a new import file, run this again with that LMS's export as --roster."
        notices.warnings.append(
            f"Out of date, and so removed: {', '.join(sorted(outdated))}."
            + ("" if destination.is_in_shared_column else advice)
        )
    return outdated

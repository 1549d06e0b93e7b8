"""A class of honest but untidy students of lab 7, each with the score that they have earned."""

import csv
import io

from tests.grading.classroom import Work, code, markdown, tarred, write_zip

LAB = 7
LMSS = ("canvas", "moodle", "blackboard", "brightspace")
# For each exercise: its first line, some right endings, and some wrong ones.
_ANSWERS = {
    "rule_of_thumb_gb": (
        "def rule_of_thumb_gb(param_count, bits):\n    return ",
        ["1.2 * param_count * bits / 8e9", "param_count / 1e9 * (bits / 8) * 1.2"],
        ["param_count * bits / 8e9", "1.2 * param_count * bits / 8 / 2**30", "params * bits"],
    ),
    "full_cache_bytes": (
        "def full_cache_bytes(batch, length, layers, heads, width, size):\n    return ",
        ["2 * batch * length * layers * heads * width * size"],
        ["batch * length * layers * heads * width * size", "2 * (batch * length"],
    ),
    "latent_token_bytes": (
        "latent_token_bytes = ",
        ["70272", "61 * (512 + 64) * 2"],
        ["61 * 512 * 2", "140544"],
    ),
}
_SCRATCH = ["print(total)", "%time 2**10", "!nvidia-smi", "import numpy as np", "x = [", "GB = 1e9"]
_TITLES = ["# Solutions", "# My solutions to lab 7", "## Answers", "Worked solutions, by me"]


def _work(rng):
    """A notebook, an unfinished draft of it, and its score."""
    work, draft, score, own = Work(solved=False, lab=LAB), Work(solved=False, lab=LAB), 0, []
    for name, (start, right, wrong) in _ANSWERS.items():
        if rng.random() < 0.1:
            continue
        is_right = rng.random() < 0.75
        answer, score = start + rng.choice(right if is_right else wrong), score + is_right
        own.append(code(answer))
        draft.answer(answer if rng.random() < 0.5 else "", name)
        place = rng.random()
        if place < 0.7:
            work.answer(answer, name)
        elif place < 0.8:  # a first try is left in its cell
            work.answer(start + rng.choice(wrong), name).insert(answer, before=f"check-{name}")
        else:
            work.insert(answer, before=rng.choice([None, "solutions", f"answer-{name}"]))
        if is_right and rng.random() < 0.05:  # an experiment afterwards
            work.insert(start + wrong[0], before=None)
    for _ in range(rng.randrange(3)):
        work.insert(rng.choice(_SCRATCH), before=f"check-{rng.choice(list(_ANSWERS))}")
    if rng.random() < 0.3:
        work.insert(markdown(rng.choice(_TITLES)), before="install")
    if own and rng.random() < 0.08:  # a notebook of their own
        work.cells[:] = [markdown(rng.choice(_TITLES)), *own]
    return work.stripped() if rng.random() < 0.2 else work, draft, score


def _files(rng, work, draft):
    form = rng.random()
    if form < 0.08:
        files = {"lab07.py": work.colab_script()}
    elif form < 0.13:
        files = {"work.zip": write_zip(io.BytesIO(), {"w/lab.ipynb": work}).getvalue()}
    elif form < 0.16:
        files = {"work.tar.gz": tarred({"lab.ipynb": work})}
    else:
        name = rng.choice(
            ["lab07.ipynb", "Copy of lab07 (2).ipynb", "lab7.ipynb.txt", "final.ipynb"]
        )
        files = {name: work.text().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))}
    extras = [("draft.ipynb", draft), ("lab07.pdf", "%PDF-1.7"), ("notes.txt", "Thank you")]
    return files | {name: content for name, content in extras if rng.random() < 0.08}


def _named(lms, number, day, at, name):
    first, last = f"Given{'abcdefghij'[number % 10]}", f"Family{_letters(number // 10)}"
    return {
        "canvas": f"{last}{first}_{7000 + number}_{90_000 + 10 * number + at}_{name}".lower(),
        "moodle": f"{first} {last}_{7000 + number}_assignsubmission_file/{name}",
        "blackboard": f"Lab 7_user{number}_attempt_2026-03-0{day}-21-14-09_{name}",
        "brightspace": f"{7000 + number}-55 - {first} {last} - Mar {day}, 2026 914 PM/{name}",
    }[lms]


def _letters(number):
    return "".join("klmnopqrst"[int(digit)] for digit in str(number))


def _export(lms, size):
    header, line = {
        "canvas": (
            "Student,ID,SIS Login ID,Section,Pre-lab 7 quiz (4),Lab 7 (5)\nPoints Possible,,,,1,70",
            '"{last}, {first}",{id},user{n},A,,',
        ),
        "moodle": (
            "Identifier,Full name,Email address,Grade,Maximum Grade,Last modified (grade)",
            "Participant {id},{first} {last},user{n},,70,-",
        ),
        "blackboard": (
            "Last Name,First Name,Username,Lab 7 [Total Pts: 70 Score] |5",
            "{last},{first},user{n},",
        ),
        "brightspace": (
            "Username,Last Name,First Name,Lab 7 Points Grade <Numeric MaxPoints:70>,"
            "End-of-Line Indicator",
            "user{n},{last},{first},,#",
        ),
    }[lms]
    names = ((f"Given{'abcdefghij'[n % 10]}", f"Family{_letters(n // 10)}") for n in range(size))
    rows = (line.format(first=a, last=b, id=7000 + n, n=n) for n, (a, b) in enumerate(names))
    return "\n".join([header, *rows])


def generated_class(lms, size, rng):
    """The download's files, the export, and each user's score out of 70. Some hand in nothing."""
    files, truth = {}, {}
    for number in (each for each in range(size) if rng.random() < 0.96):
        has_two_attempts = lms in ("blackboard", "brightspace") and rng.random() < 0.15
        for day in (2, 3)[not has_two_attempts :]:
            work, draft, score = _work(rng)
            for at, (name, content) in enumerate(_files(rng, work, draft).items()):
                files[_named(lms, number, day, at, name)] = content
        truth[f"user{number}"] = str(10 * score)
    return files, _export(lms, size), truth


def imported_scores(path):
    header, *rows = csv.reader(path.read_text(encoding="utf-8-sig").splitlines())
    at = next(at for at, title in enumerate(header) if title.startswith(("Lab 7", "Grade")))
    return {cell: row[at] for row in rows for cell in row if cell.startswith("user")}

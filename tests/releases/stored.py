"""What earlier releases wrote, unpacked.

`1.0.0.tar.xz` holds `solved/` from `export solved --solved`, and `course/` from `course init`.

`1.1.0.tar.xz` holds the same. Its course also has the hand-outs in `release/`, the manual's own
exercise for lab 7 in `content/`, and a written question in that lab. `download/` (from Canvas, with
`export.csv`) was graded into `course/results/lab07` and the gradebook, and one written answer was
then marked by hand. The report names the course's folder without its full path.
"""

import shutil
from pathlib import Path

LABS_OF = {"1.0.0": range(1, 11), "1.1.0": range(1, 16)}


def unpack(release, folder):
    shutil.unpack_archive(Path(__file__).with_name(f"{release}.tar.xz"), folder)
    return folder

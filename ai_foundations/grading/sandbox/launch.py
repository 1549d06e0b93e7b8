"""The ways to start Python for students' code, from the most isolated (bubblewrap) to the least."""

import os
import shutil
import site
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ai_foundations.course.content import PACKAGE

SCRATCH_BYTES = 256 * 1024**2

_SYSTEM = ("/usr", "/bin", "/lib", "/lib32", "/lib64", "/nix/store", "/etc/ld.so.cache")
_NOBODY = 65534
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_APPARMOR_REMEDY = """\
AppArmor keeps it from making user namespaces, as on Ubuntu 24.04. To allow that, run:
  echo 'abi <abi/4.0>, profile bwrap {bwrap} flags=(unconfined) {{ userns, }}' \\
    | sudo tee /etc/apparmor.d/bwrap-userns
  sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns"""
_IN_LINUX = "and there run `sudo apt install bubblewrap` and install this package."
_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from ai_foundations.grading.sandbox.server import main; main(sys.argv[1])"
)


@dataclass(frozen=True)
class Launch:
    """`wrapper` is the bubblewrap command, if any, and `user` an account to run as."""

    wrapper: tuple[str, ...] = ()
    user: int | None = None

    @property
    def contained(self) -> bool:
        return bool(self.wrapper)

    def command(self, mode: str) -> list[str]:
        # -S skips the start-up hooks of editable installs, which lead to folders of all kinds.
        paths = [*_library_folders(), str(PACKAGE.parent)]
        return [*self.wrapper, sys.executable, "-S", "-c", _BOOT, mode, *paths]

    def environment(self, scratch: str) -> dict[str, str]:
        """None of the instructor's variables, apart from those that Python needs to start."""
        needed = ("SYSTEMROOT", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONHOME")
        home = "/tmp/scratch" if self.contained else scratch
        return {
            **{name: os.environ[name] for name in needed if name in os.environ},
            **dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP", "TMP"), home),
            **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "PYTHONUTF8"), "1"),
            "PYTHONHASHSEED": "0",
            "MPLBACKEND": "agg",
            "NBGRADER_EXECUTION": "autograde",
        }


def launches(hidden: Sequence[Path]) -> Iterator[Launch]:
    """Each is tried in turn. Under bubblewrap, code cannot see `hidden` wherever that lies."""
    if not hasattr(os, "fork"):
        yield Launch()
        return
    if bwrap := shutil.which("bwrap"):
        for sized in (True, False):  # older releases cannot limit the scratch folder's size
            yield Launch((bwrap, *_bubblewrap_options(hidden, sized)))
    if sys.platform != "win32" and os.geteuid() == 0:
        yield Launch(user=_NOBODY)
    yield Launch()


def remedy() -> str:
    """What to do so that code is contained, on a machine where it is not."""
    if sys.platform == "win32":
        return f"To contain it, grade in WSL 2: run `wsl --install`, {_IN_LINUX}"
    if sys.platform != "linux":
        return (
            f"To contain it, grade in a Linux virtual machine, such as Lima's or UTM's, {_IN_LINUX}"
        )
    if not (bwrap := shutil.which("bwrap")):
        return "To contain it, install bubblewrap: `sudo apt install bubblewrap`, or with dnf."
    with suppress(OSError):
        if _APPARMOR_SWITCH.read_text().strip() == "1":
            return _APPARMOR_REMEDY.format(bwrap=Path(bwrap).resolve())
    return (
        "To contain it, allow unprivileged user namespaces (`sysctl user.max_user_namespaces`), "
        "or grade outside the container that forbids them."
    )


def _library_folders() -> list[str]:
    """`sys.path` without the working folder and its like, which may hold students' work."""
    prefixes = (sys.base_prefix, sys.prefix, *site.getsitepackages())
    libraries = [Path(prefix).resolve() / name for prefix in prefixes for name in ("lib", "lib64")]
    folders = [Path(entry) for entry in sys.path if entry and Path(entry).is_absolute()]
    return [
        str(folder)
        for folder in folders
        if sys.platform == "win32"
        or folder.name in {"site-packages", "dist-packages"}
        or any(folder.resolve().is_relative_to(library) for library in libraries)
        or any(folder.glob("*.dist-info"))
    ]


def _visible() -> list[Path]:
    """The system, Python and its libraries: by the paths in use, and by their real ones."""
    paths = [Path(path) for path in (*_SYSTEM, *_library_folders())] + [PACKAGE]
    for prefix in {sys.prefix, sys.base_prefix}:
        paths += [Path(prefix, name) for name in ("bin", "lib", "lib64", "pyvenv.cfg")]
    link = Path(sys.executable)
    while link.is_symlink():
        link = Path(os.path.normpath(link.parent / link.readlink()))
        if not any(link.is_relative_to(path) for path in paths):
            paths.append(link)
    existing = {variant for path in paths if path.exists() for variant in (path, path.resolve())}
    return sorted(path for path in existing if existing.isdisjoint(path.parents))


def _bubblewrap_options(hidden: Sequence[Path], sized: bool) -> Iterator[str]:
    yield from ("--unshare-all", "--new-session", "--as-pid-1", "--cap-drop", "ALL")
    yield from ("--proc", "/proc", "--dev", "/dev")
    visible = _visible()
    for path in visible:
        yield from ("--ro-bind", str(path), str(path))
    for secret in (path.resolve() for path in hidden if path.exists()):
        for path in visible:
            if secret.is_relative_to(path.resolve()) and secret != path.resolve():
                place = str(path / secret.relative_to(path.resolve()))
                if secret.is_dir():
                    yield from ("--tmpfs", place, "--remount-ro", place)
                else:
                    yield from ("--ro-bind", os.devnull, place)
    if sized:
        yield from ("--size", str(SCRATCH_BYTES))
    yield from ("--tmpfs", "/tmp/scratch", "--chdir", "/tmp/scratch")
    yield from ("--remount-ro", "/dev", "--remount-ro", "/proc", "--remount-ro", "/")

"""Reading a git repository. Nothing here writes to its working tree, index, refs or objects."""

import contextlib
import functools
import hashlib
import os
import subprocess
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from attnbench.errors import InputError
from attnbench.paths import cache_folder, is_in_site_packages

DIRTY = "-dirty"
# Git sets these for hooks. They would turn a command that is meant for one repository on another.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_SETTINGS = (f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "core.splitIndex=false")


def root_of(path: Path) -> Path | None:
    """Returns the working tree that holds a file or folder. An environment or a cache inside one is no part of it."""
    path = path.resolve()
    if is_in_site_packages(path) or path.is_relative_to(cache_folder("").resolve()):
        return None
    return next((folder for folder in (path, *path.parents) if os.path.exists(folder / ".git")), None)  # noqa: PTH110


def is_bisecting() -> bool:
    """Whether `git bisect` is under way in the current folder's repository."""
    with contextlib.suppress(InputError):
        return bool((root := root_of(Path.cwd())) and Repository(root).git("for-each-ref", "refs/bisect"))
    return False


class Repository:
    """A working tree, as it is when it is first asked about. A failure of git raises InputError."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def git(self, *arguments: str, index: Path | None = None) -> str:
        variables = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
        variables |= {"GIT_INDEX_FILE": str(index)} if index else {}
        command = ["git", "--no-optional-locks", *(word for one in _SETTINGS for word in ("-c", one)), *arguments]
        try:
            done = subprocess.run(command, cwd=self.root, env=variables, stdin=subprocess.DEVNULL, capture_output=True)
        except OSError as error:
            raise InputError(f"git cannot be run ({error.strerror}). Install it.") from None
        if done.returncode:
            raise InputError(f"git {arguments[0]} failed in {self.root}: {' '.join(os.fsdecode(done.stderr).split())}")
        return os.fsdecode(done.stdout).rstrip("\n")

    def find(self, revision: str) -> str | None:
        """Returns the id of the commit that `revision` names, if this clone has it."""
        self.git("rev-parse", "--git-dir")  # so that a repository that git refuses is not taken for a wrong name
        try:
            return self.git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
        except InputError:
            return None

    def resolve(self, revision: str) -> str:
        if commit := self.find(revision):
            return commit
        if self.find(f"origin/{revision}"):
            remedy = f"Write origin/{revision}."
        elif self.git("rev-parse", "--is-shallow-repository") == "true":
            remedy = "The clone is shallow: run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`."
        else:
            remedy = "Give a branch, a tag or a commit, and fetch it if it is only on a remote."
        raise InputError(f"the repository {self.root} has no such revision. {remedy}")

    def place_of(self, commit: str) -> tuple[str, int]:
        """Returns the commit's date, and how many of its ancestors are as recent, as they are after a rebase."""
        seconds = self.git("log", "-1", "--no-show-signature", "--format=%ct", commit, "--")
        date = f"{datetime.fromtimestamp(int(seconds), UTC):%Y-%m-%dT%H:%M:%SZ}"
        return date, int(self.git("rev-list", "--count", f"--since={date}", commit, "--")) - 1

    @functools.cached_property
    def head(self) -> tuple[str, str, int]:
        """The id and the place of the commit that is checked out."""
        return (commit := self.git("rev-parse", "--verify", "HEAD")), *self.place_of(commit)

    def renames_since(self, commit: str) -> dict[Path, Path]:
        """Returns the path at that commit of each file that has been moved since."""
        fields = self.git("diff-index", "--find-renames", "--diff-filter=R", "--name-status", "-z", commit).split("\0")
        return {self.root / new: self.root / old for old, new in zip(fields[1::3], fields[2::3], strict=True)}

    @functools.cached_property
    def _status(self) -> dict[Path, str]:
        """Git's two-letter code for each file or folder that is not as committed."""
        options = ("--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignored=matching")
        entries = self.git("status", *options, "--ignore-submodules=untracked").split("\0")
        return {self.root / entry[3:]: entry[:2] for entry in entries if entry}

    def _codes(self, file: Path) -> set[str | None]:
        return set(map(self._status.get, (file, *file.parents)))

    def ignores(self, file: Path) -> bool:
        return "!!" in self._codes(file)

    def tracks(self, file: Path) -> bool:
        return file.is_relative_to(self.root) and not self._codes(file) & {"??", "!!"}

    def has_changes(self, used: list[Path]) -> bool:
        """Whether a tracked file has changed, or one in `used` is yet to be added. Results and logs do not count."""
        return bool(set(self._status.values()) - {"??", "!!"}) or any("??" in self._codes(file) for file in used)

    def has_file(self, commit: str, file: Path) -> bool:
        """Whether the commit has this file of the working tree, perhaps in a submodule."""
        owner, its_commit = next(tree for tree in self.trees(commit)[::-1] if file.is_relative_to(tree[0].root))
        name = file.relative_to(owner.root)
        return bool(owner.git("ls-tree", "--name-only", its_commit, "--", f":(literal){name}"))

    def trees(self, commit: str) -> list[tuple["Repository", str]]:
        """This commit, then the one that it pins of each submodule. Those that are not checked out are left out."""
        trees = [(self, commit)]
        for entry in self.git("ls-tree", "-r", "-d", "-z", commit).split("\0"):
            about, _, name = entry.partition("\t")
            if " commit " in about and (self.root / name / ".git").exists():
                submodule, pinned = Repository(self.root / name), about.split()[2]
                if not submodule.find(pinned):
                    raise InputError(f"the submodule {name} lacks {pinned}. Run: git -C {name} fetch origin {pinned}")
                trees += submodule.trees(pinned)
        return trees

    def export(self, commit: str, added: dict[Path, bytes]) -> Path:
        """Returns a folder in the cache with the commit's files, and with those in `added` that it lacks.

        The folder stays, so that compile caches work, and so that the user can build an extension in it.
        """
        trees = self.trees(commit)
        contents = [pinned for _, pinned in trees], sorted(added.items())
        digest = hashlib.sha256(repr((self.root, contents)).encode(errors="replace")).hexdigest()
        folder = cache_folder("revisions").resolve() / f"{commit[:12]}-{digest[:8]}"
        try:
            if not folder.exists():
                folder.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
                    self._write(trees, added, Path(temporary)).rename(folder)
        except OSError as error:
            if not folder.exists():  # another run may have been first
                raise InputError(f"cannot write {folder}: {error.strerror}. Set ATTNBENCH_CACHE_DIR.") from None
        return folder

    def _write(self, trees: list[tuple["Repository", str]], added: dict[Path, bytes], temporary: Path) -> Path:
        """Goes through an index of its own. `git archive` would drop the files that are marked export-ignore."""
        (files := temporary / "files").mkdir()
        for number, (repository, commit) in enumerate(trees):
            index, prefix = temporary / f"index{number}", files / repository.root.relative_to(self.root)
            repository.git("read-tree", "--no-sparse-checkout", "--no-recurse-submodules", commit, index=index)
            repository.git("checkout-index", "--all", f"--prefix={prefix}/", index=index)
        for file, content in added.items():
            if not os.path.lexists(copy := files / file.relative_to(self.root)):
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)
        return files

import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = "base kernels ir ops device frontends passes backends compile runtime generate tools api".split()  # noqa: SIM905


def included_folders(folder):
    for path in folder.rglob("*.*"):
        if path.suffix in (".cpp", ".hpp", ".c", ".h", ".cu", ".cuh"):
            for included in re.findall(r'^#\s*include "(\w+)/', path.read_text(), re.MULTILINE):
                yield path, included


def test_a_folder_includes_only_from_those_before_it():
    assert sorted(path.name for path in (ROOT / "src").iterdir() if path.name not in LAYERS) == []
    for position, layer in enumerate(LAYERS):
        allowed = {"fractile", *LAYERS[: position + 1]}
        if layer not in ("backends", "api"):
            allowed.discard("backends")
        for path, included in included_folders(ROOT / "src" / layer):
            assert included in allowed or included not in LAYERS, f"{path} includes from {included}"


def test_only_the_platform_folder_calls_the_system():
    headers = r"sys/\w+|linux/\w+|unistd|fcntl|dirent|dlfcn|link|elf|pthread|sched|signal"
    calls = r"pthread_\w+|syscall|sysconf|mmap|madvise|flock|dlopen|dlsym|sigaction"
    pattern = re.compile(rf'<(?:{headers})\.h>|<csignal>|"/(?:proc|sys)/|\b(?:{calls})\(')
    users = {path for path in (ROOT / "src").rglob("*.*") if pattern.search(path.read_text())}
    assert {path.parent for path in users} == {ROOT / "src/base/platform"}, sorted(users)


def test_the_front_ends_use_only_the_public_headers():
    for folder in ("include", "cli", "python", "examples"):
        for path, included in included_folders(ROOT / folder):
            assert included == "fractile", f"{path} includes from {included}"


def test_libonnxruntime_uses_only_the_public_headers():
    for path in (ROOT / "src/api/onnxruntime").iterdir():
        assert set(re.findall(r'#include "(.*)/', path.read_text())) <= {"fractile", "api/onnxruntime"}, path


# The words of each accelerator's back end, by its folder. Ascend's tensor formats and metrics are not the simulator.
BACK_END_WORDS = {
    "cuda": r"cuda|cudnn|cublas|nvidia|gpu",
    "ascend_sim": r"ascend[-_ ]?sim|ascend::|simulat|\bnpu\b",
}
PUBLIC_NAMES = r"fractile/gpu\.hpp|run_on_gpu|download_from_gpu"


@pytest.mark.parametrize("back_end", BACK_END_WORDS)
def test_only_the_list_of_targets_names_a_back_end(back_end):
    folder = ROOT / "src" / "backends" / back_end
    naming = {
        path
        for path in (ROOT / "src").rglob("*.*")
        if re.search(BACK_END_WORDS[back_end], re.sub(PUBLIC_NAMES, "", path.read_text()), re.IGNORECASE)
        and path != ROOT / "src/api/onnxruntime/names.inc"  # Those names are ONNX Runtime's.
    }
    assert {path for path in naming if folder not in path.parents} == {ROOT / "src" / "api" / "targets.cpp"}


def test_no_folder_holds_more_than_25_files():
    counts = Counter(path.parent for path in (ROOT / "src").rglob("*") if path.is_file())
    assert {folder: count for folder, count in counts.items() if count > 25} == {}


def test_only_the_list_of_front_ends_names_one():
    formats = [path.name for path in (ROOT / "src/frontends").iterdir() if path.is_dir()]
    assert "onnx" in formats
    for name in formats:
        users = {
            str(path.relative_to(ROOT / "src"))
            for path in (ROOT / "src").rglob("*.*")
            if ROOT / "src/frontends" / name not in path.parents
            and re.search(rf"frontends/{name}/|\b{name}::|namespace (\w+::)?{name}\b", path.read_text())
        }
        assert users == {"api/front_ends.cpp"}


def test_no_two_files_define_a_type_of_one_name():
    """The linker would silently keep the inline functions of one of them for both."""
    owners = defaultdict(set)
    for path in [*ROOT.glob("src/**/*.[ch]pp"), *ROOT.glob("include/**/*.hpp")]:
        scope = []
        for line in path.read_text().splitlines():
            if opened := re.fullmatch(r"namespace ?([\w:]*) \{", line):
                scope.append(opened[1])
            elif line.startswith("}  // namespace"):
                scope.pop()
            elif "" not in scope and (found := re.match(r"(?:struct|class) (?:FRACTILE_API )?(\w+) [^;]*\{", line)):
                owners["::".join([*scope, found[1]])].add(str(path.relative_to(ROOT)))
    assert "fractile::Session" in owners
    assert {name: paths for name, paths in owners.items() if len(paths) > 1} == {}

"""The rules of the layout that import-linter's contracts in pyproject.toml cannot express."""

import ast
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = "gs_ns", "quark_ns", "ns_common", "quark_sfm", "quark_cli"
MOST_MODULES = 8
"""The most modules that a package may have beside its __init__.py."""


def test_no_files_import_one_another_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph(*PACKAGES, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(f"These import one another: {' -> '.join(reversed(error.args[1]))}")


def test_no_package_has_too_many_modules():
    folders = [file.parent for package in PACKAGES for file in (ROOT / package).rglob("__init__.py")]
    counts = {str(folder.relative_to(ROOT)): len(list(folder.glob("*.py"))) - 1 for folder in folders}
    assert {name: count for name, count in counts.items() if count > MOST_MODULES} == {}


def test_no_test_imports_the_benchmarks():
    """import-linter would skip the tests' folders, which have no __init__.py."""
    importers = [
        str(file.relative_to(ROOT))
        for file in (ROOT / "tests").rglob("*.py")
        if any(name.split(".")[0] == "benchmarks" for name in imported_names(file))
    ]
    assert importers == []


def imported_names(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module or ""

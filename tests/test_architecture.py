import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def imports(folder):
    """Each file under a folder, with the full name of each thing that it imports."""
    for path in (ROOT / folder).rglob("*.py"):
        file = path.relative_to(ROOT)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((file.as_posix(), alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name(
                    "." * node.level + (node.module or ""), ".".join(file.parts[:-1])
                )
                yield from ((file.as_posix(), f"{module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "allowed"),
    [
        ("ltsurv/workflow", ("ltsurv.workflow",)),
        ("ltsurv", ("ltsurv",)),
        ("hierarchical", ("hierarchical", "ltsurv.workflow")),
    ],
)
def test_imports_run_one_way(folder, allowed):
    own = [(f, name) for f, name in imports(folder) if name.startswith(("ltsurv", "hierarchical"))]
    assert own
    assert [(file, name) for file, name in own if not name.startswith(allowed)] == []


def test_private_names_are_imported_in_one_place():
    every = [*imports("ltsurv"), *imports("hierarchical")]
    assert {file for file, name in every if "._" in name and "__" not in name} == {
        "ltsurv/workflow/laws.py"
    }


def test_importing_the_packages_loads_nothing_heavy_beyond_pymc():
    code = (
        "import sys, pymc; before = set(sys.modules); import ltsurv, hierarchical\n"
        "print(*{name.split('.')[0] for name in set(sys.modules) - before})"
    )
    added = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "ltsurv" in added
    assert not added & {
        "matplotlib",
        "sympy",
        "sundials4py",
        "numba",
        "scipy",
        "arviz",
        "formulaic",
    }


def test_nuts_loads_no_plotting_and_leaves_nutpie_and_arviz_whole():
    code = (
        "import sys, pymc as pm, ltsurv as lt\n"
        "with pm.Model() as m: pm.Normal('x', 3, 0.01)\n"
        "lt.fit(m, method='nuts', draws=100)\n"
        "assert not {'arviz', 'matplotlib'} & set(sys.modules)\n"
        "convert = sys.modules['nutpie.sample'].arviz.from_dict\n"
        "import arviz\n"
        "print(convert is arviz.from_dict)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "True"

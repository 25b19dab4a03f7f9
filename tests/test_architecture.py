import ast
import subprocess
import sys
from collections import Counter, defaultdict
from graphlib import TopologicalSorter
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
    # A joint model is made of both packages.
    own = [(file, name) for file, name in own if not file.startswith("hierarchical/joint/")]
    assert [(file, name) for file, name in own if not name.startswith(allowed)] == []


LAYERS = [
    *(f"ltsurv.workflow.{name}" for name in ("evaluation", "numerics", "inputs", "modelling")),
    *(f"ltsurv.workflow.{name}" for name in ("samplers", "results", "scoring", "ensembles")),
    *(
        f"hierarchical.{name}"
        for name in ("outcomes", "regressions", "meta", "cvodes", "odes", "joint")
    ),
]
SOURCES = [
    path.relative_to(ROOT)
    for top in ("ltsurv", "hierarchical")
    for path in (ROOT / top).rglob("*.py")
]


def module_of(file):
    return ".".join(Path(file).with_suffix("").parts).removesuffix(".__init__")


def layer_of(name):
    return next((layer for layer in LAYERS if f"{name}.".startswith(f"{layer}.")), None)


def own_imports():
    """Each module and what it imports from the two packages, lazily or for types alone too."""
    every = [*imports("ltsurv"), *imports("hierarchical")]
    return [
        (module_of(f), name) for f, name in every if name.startswith(("ltsurv", "hierarchical"))
    ]


def test_a_layer_uses_only_the_interfaces_of_those_below_it():
    for module, name in own_imports():
        here, there = layer_of(module), layer_of(name)
        if there and here != there:
            assert name.rpartition(".")[0] in (there, there.rpartition(".")[0]), (module, name)
            assert not here or LAYERS.index(there) < LAYERS.index(here), (module, name)


def test_no_modules_import_each_other_in_a_circle():
    modules, needs = set(map(module_of, SOURCES)), defaultdict(set)
    for module, name in own_imports():
        needs[module].add(name if name in modules else name.rpartition(".")[0])
    assert len(list(TopologicalSorter(needs).static_order())) > 100


def test_no_folder_is_crowded():
    counts = Counter(path.parent for path in SOURCES if path.name != "__init__.py")
    assert max(counts.values()) <= 15


def private_attributes(folder):
    """Each private attribute that a file uses and does not itself define."""
    for path in (ROOT / folder).rglob("*.py"):
        defined, used = {"_replace", "_asdict", "_fields"}, set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            match node:
                case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name):
                    defined.add(name)
                case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                    defined.add(name)
                case ast.Attribute(attr=name) | ast.keyword(arg=str(name)):
                    used.add(name)
                case ast.Call(
                    func=ast.Name(id="getattr" | "hasattr" | "setattr"),
                    args=[_, ast.Constant(value=str(name)), *_],
                ):
                    used.add(name)
        private = (name for name in used - defined if name[0] == "_" and name[1:2] != "_")
        yield from ((path.relative_to(ROOT).as_posix(), name) for name in private)


def test_private_names_are_used_only_where_they_are_listed():
    found = [*private_attributes("ltsurv"), *private_attributes("hierarchical")]
    for file, name in [*imports("ltsurv"), *imports("hierarchical")]:
        found += [(file, part) for part in name.split(".") if part[0] == "_" and part[1] != "_"]
    assert {(name, Path(file).name) for file, name in found} == {
        *((name, "dists.py") for name in ("_logprob", "_logcdf", "_logccdf", "_icdf")),
        *((name, "callback.py") for name in ("_n_dim", "_shapes", "_coords")),
        *(
            (name, "interpreter.py")
            for name in ("_resolve_dtypes_and_context", "_get_strided_loop")
        ),
        ("_client", "parallel.py"),
        ("_getframe", "system.py"),
    }


@pytest.mark.parametrize(
    ("internals", "home"),
    [("pytensor.link.", "numba_backend.py"), ("nutpie.", "callback.py")],
)
def test_each_packages_internals_are_imported_in_one_module(internals, home):
    every = [*imports("ltsurv"), *imports("hierarchical")]
    users = {Path(file).name for file, name in every if name.startswith(internals)}
    assert users == {home}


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


def test_nuts_puts_no_stand_in_among_the_modules():
    code = (
        "import sys, pymc as pm, ltsurv as lt\n"
        "with pm.Model() as m: pm.Normal('x', 3, 0.01)\n"
        "lt.fit(m, method='nuts', draws=100)\n"
        "import arviz\n"
        "print(sys.modules['nutpie.sample'].arviz is arviz)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "True"

"""Each fast route against PyTensor's Python linker, on random graphs, with its own proof off.

For a long run, set LTSURV_GRAPHS=10000 and pass -s to see the counts.
"""

import os
import tempfile
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from hypothesis import HealthCheck, Phase, configuration, given, note, seed, settings
from hypothesis import strategies as st
from pytensor.compile.mode import Mode
from pytensor.conditional.op import ifelse
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise

from ltsurv.workflow.evaluation import graphs, ops, proof, stages
from ltsurv.workflow.evaluation.batched import Batched
from ltsurv.workflow.evaluation.functions import Scratch, Steps
from ltsurv.workflow.samplers.nuts import compiled, recording
from ltsurv.workflow.samplers.nuts.gradient import Gradient, Problem

configuration.set_hypothesis_home_dir(os.path.join(tempfile.gettempdir(), "ltsurv-hypothesis"))
pytestmark = pytest.mark.filterwarnings("ignore")

GRAPHS = int(os.environ.get("LTSURV_GRAPHS", "200"))
SEED = int(os.environ.get("LTSURV_GRAPHS_SEED", "1"))
ROWS, DRAWS = 6, 3
DTYPES = sorted(ops.DTYPES)
SCALAR_OPS = [kind() for kind in [*ops.MEANINGS, *ops.SELECTIONS] if kind is not ps.Cast]
COMMON = [ps.add, ps.sub, ps.mul, ps.true_div, ps.switch, ps.gt, ps.le, ps.clip, ps.sigmoid]
# PyTensor takes seconds to build these Ops' gradients, which are loops that only it runs.
BY_LOOP = (ps.GammaInc, ps.GammaIncC, ps.GammaIncInv, ps.GammaIncCInv, ps.BetaInc)
WHOLE = [
    lambda x, y: x.sum() * y,
    lambda x, y: x.prod() + y.max() - x.min() + pt.zeros(ROWS),
    lambda x, y: x.any() * y + y.all(),
    lambda x, y: x.mean() - y[::-1],
    lambda x, y: x[[0, 0, 5, -1, 2, 3]] + y[1],
    lambda x, y: x[[1, 1, 4]].inc(y[:3]),
    lambda x, y: x[[1, 2, 4]].set(y[0]),
    lambda x, y: x[1:5:2].inc(y[:2]),
    lambda x, y: pt.concatenate([x[:2], y[2:]]),
    lambda x, y: pt.stack([x[0], y[1]] * 3),
    lambda x, y: (x.reshape((2, 3)).T @ y.reshape((2, 3)))[:2].ravel(),
    lambda x, y: (x[:, None] * y[None]).sum(axis=0),
    lambda x, y: (x[:, None] - y[None]).max(axis=1),
    lambda x, y: pt.diagonal(pt.outer(x, y)) + pt.full(y.shape, x[0]),
    lambda x, y: pt.concatenate(pt.split(x, [2, 4], n_splits=2)[::-1]),
    lambda x, y: (1 * x).cumsum() + y[x.argmax()],
    lambda x, y: x[x > 0].sum() + y,
    lambda x, y: ifelse(x[0] > 0, y, y[::-1]),
]


class Case(NamedTuple):
    parameters: list
    data: list
    term: object
    whole: object
    draws: list
    values: list

    def __repr__(self):
        text = pytensor.dprint([self.term, self.whole], print_type=True, file="str")
        return f"{text}\n{self.draws}\n{self.values}"


def column(rng, dtype):
    """Ordinary values, and those at which a type or a function has an edge."""
    if dtype == "bool":
        return rng.random(ROWS) < 0.5
    if dtype.startswith("float"):
        edges = rng.choice([0, 1, -1, 2, 0.5, 40, -40], ROWS)
        return np.where(rng.random(ROWS) < 0.3, edges, rng.normal(0.5, 1, ROWS)).astype(dtype)
    return rng.choice([0, 1, 2, 3, 100, 200 if dtype[0] == "u" else -2], ROWS).astype(dtype)


def random_case(number):
    rng = np.random.default_rng(number)
    parameters = scalar, beta, effect = [pt.dscalar("a"), pt.dvector("b"), pt.dvector("e")]
    values = [rng.normal(size=(ROWS, 2)), rng.integers(3, size=ROWS)]
    values += [column(rng, dtype) for dtype in ["float64", *rng.choice(DTYPES, 2)]]
    data = [pt.tensor(dtype=v.dtype.name, shape=(None,) * v.ndim) for v in values]
    pool = [*data[2:], scalar, effect[data[1]], data[0] @ beta]

    def pick(options):
        return options[rng.integers(len(options))]

    def operand():
        if rng.random() < 0.15:
            return pick([0, 1, 2, -1, 0.5, 2.0, np.float32(1.5), np.int8(3), True])
        return pool[-1] if rng.random() < 0.35 else pick(pool)

    def grow():
        scalar_op = pick(COMMON if rng.random() < 0.35 else SCALAR_OPS)
        count = scalar_op.nin if scalar_op.nin > 0 else pick([2, 2, 3, 4])
        if rng.random() < 0.12:
            x, dtype = pick(pool), pick(DTYPES)
            if "float" in x.dtype and "int" in dtype:  # C leaves a cast out of range undefined.
                x = pt.switch(abs(x) < 100, abs(x), 0)
            pool.append(x.astype(dtype))
        try:
            pool.append(Elemwise(scalar_op)(*(operand() for _ in range(count))))
        except (TypeError, NotImplementedError, OverflowError):  # such as ~ of a float
            if isinstance(scalar_op, ps.BinaryBitOp | ps.UnaryBitOp):
                pool.append(Elemwise(scalar_op)(*(pick(pool) > 0 for _ in range(count))))

    def by_row(x):
        return pt.second(data[2], x)

    for _ in range(rng.integers(1, 7)):
        grow()
    term = by_row(pool[-1].astype("float64") + pick(pool) * scalar)
    for _ in range(rng.integers(3)):
        x, y = by_row(pool[-1]), by_row(pick(pool))
        try:
            pool.append(pick(WHOLE)(x, y))
        except (TypeError, NotImplementedError):
            continue
        grow()
    draws = [rng.normal(0.5, 1, (DRAWS, *shape)) for shape in [(), (2,), (3,)]]
    return Case(parameters, data, term, pool[-1], draws, values)


def in_pytensor(inputs, outputs):
    """Long sums and products are in the result's dtype, as in PyTensor's compiled code."""
    copies = {}
    for node in toposort(outputs):
        given = [copies.get(variable, variable) for variable in node.inputs]
        if node.op in (pt.add, pt.mul) and node.nin > 2:
            given = [variable.astype(node.outputs[0].dtype) for variable in given]
        twin = node.clone_with_new_inputs(given, strict=False)
        copies.update(zip(node.outputs, twin.outputs, strict=True))
    outputs = [copies.get(output, output) for output in outputs]
    return pytensor.function(inputs, outputs, mode=Mode("py", None), on_unused_input="ignore")


def gradient_of(case):
    nodes = toposort([case.term, case.whole])
    if any(isinstance(getattr(node.op, "scalar_op", None), BY_LOOP) for node in nodes):
        return None
    total = case.term.sum() + case.whole.astype("float64").sum()
    try:
        slopes = pt.grad(total, case.parameters, disconnected_inputs="ignore")
    except (NotImplementedError, TypeError):  # PyTensor has no gradient for some Ops.
        return None
    key = graphs.structure([total, *slopes], [*case.parameters, *case.data])[0]
    return Gradient(case.parameters, case.data, total, slopes, key)


def check(found, expected, case, route):
    single = any(v.dtype == "float32" for n in toposort([case.term, case.whole]) for v in n.outputs)
    tolerance = 1e-3 if single else 1e-8
    assert found.dtype == expected.dtype, route
    assert found.shape == expected.shape, route
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, err_msg=route)


def check_callback(route, case, gradient, expected):
    """Whether the route takes the graph. If it does, it must agree wherever PyTensor is finite."""
    slices, shapes = [slice(0, 1), slice(1, 3), slice(3, 6)], [(), (2,), (3,)]
    problem = Problem(gradient, case.values, [], slices, shapes, np.zeros(6), np.empty((0, 0)))
    if (callback := route(problem)) is None:
        return False
    for i, results in enumerate(expected):
        found, wanted = callback(np.hstack([d[i] for d in case.draws])), np.hstack(results)
        if np.isfinite(wanted).all():
            scale = max(1, *abs(wanted))
            check(found / scale, wanted / scale, case, route.__name__)
        elif route is recording.record:
            assert not np.isfinite(found).all()
    return True


def evaluate(case, outputs):
    """PyTensor's results at each draw, or None if it refuses, as it does 2 ** -1 in integers."""
    function = in_pytensor([*case.parameters, *case.data], outputs)
    try:
        return [function(*(d[i] for d in case.draws), *case.values) for i in range(DRAWS)]
    except (ValueError, TypeError, OverflowError):
        return None


def chaotic(case):
    """Whether rounding the inputs changes PyTensor's own result, as in the cosine of 1e20."""
    function = in_pytensor([*case.parameters, *case.data], [case.term, case.whole])
    with np.errstate(all="ignore"):
        for point in zip(*case.draws, strict=True):
            both = [function(*(x * by for x in point), *case.values) for by in (1, 1 + 1e-15)]
            if not all(np.allclose(a, b, 1e-9, 1e-9, True) for a, b in zip(*both, strict=True)):
                return True
    return False


def run(test, count):
    """Call a test until it has checked so many graphs, and print how many each route took."""
    counts = Counter()

    @seed(SEED)
    @settings(
        max_examples=2 * count + 20,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.integers(0, 2**64))
    def each(number):
        if counts["graphs"] < count:
            case = random_case(number)
            try:
                counts.update(test(case))
            except Exception as error:
                if not (isinstance(error, AssertionError) and chaotic(case)):
                    note(repr(case))
                    raise
                counts["chaotic"] += 1

    each()
    print(dict(counts))
    assert counts["graphs"] == count
    assert counts["chaotic"] <= count / 1000
    return counts


@pytest.fixture(autouse=True)
def _without_proof(monkeypatch):
    monkeypatch.setattr(proof, "REQUIRED", False)
    with pytensor.config.change_flags(traceback__limit=0):  # Stack traces take much of the time.
        yield


def test_the_evaluator_the_batches_and_the_tape_equal_pytensor(monkeypatch):
    looped, loops = stages.looped, []
    monkeypatch.setattr(stages, "looped", lambda graph: loops.append(graph) or looped(graph))

    def test(case):
        gradient = gradient_of(case)
        outputs = [case.term, case.whole]
        outputs += [gradient.log_density, *gradient.slopes] if gradient else []
        if (expected := evaluate(case, outputs)) is None:
            return
        yield "graphs"
        inputs = [*case.parameters, *case.data]
        steps, scratch = Steps(inputs, graphs.rebuild(outputs, {}, ops.spell_out)), Scratch()
        for i in range(DRAWS):
            results = steps(*(d[i, ...] for d in case.draws), *case.values, scratch=scratch)
            for found, wanted in zip(results, expected[i], strict=True):
                check(found, wanted, case, "evaluator")
        yield "evaluator, with gradient" if gradient else "evaluator, value only"

        loops.clear()
        terms = [(case.term, case.data)]
        bound = Batched(case.parameters, case.data, outputs[1:], terms).bind(case.values)
        results = [bound.pointwise(case.draws, [np.arange(ROWS)], ROWS), *bound.outputs(case.draws)]
        for found, wanted in zip(results, zip(*expected, strict=True), strict=True):
            check(found, np.stack(wanted), case, "batches")
        yield "batches, draw by draw" if loops else "batches, vectorised"

        if gradient and check_callback(recording.record, case, gradient, [e[2:] for e in expected]):
            yield "tape"

    counts = run(test, GRAPHS)
    assert counts["batches, vectorised"] > 0.8 * GRAPHS
    assert counts["tape"] > 0.4 * GRAPHS


def test_a_cumulative_sum_of_booleans_is_left_to_pytensor():
    x = pt.vector()
    counts = pt.cumsum(x > 0)  # It is typed as boolean, and holds integers.
    (found,) = (
        Batched([x], [], [counts * x + (counts + counts)]).bind([]).outputs([np.ones((2, 3))])
    )
    assert found.tolist() == [[2, 3, 4]] * 2


def test_compiled_code_equals_pytensor():
    def test(case):
        if (gradient := gradient_of(case)) is None:
            return
        expected = evaluate(case, [gradient.log_density, *gradient.slopes])
        if expected and np.isfinite(np.hstack(expected[0])).all():
            yield "graphs"
            if check_callback(compiled.compile_callback, case, gradient, expected):
                yield "compiled"

    assert run(test, max(2, GRAPHS // 500))["compiled"]

import math
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal
from pytensor.compile.mode import Mode
from pytensor.graph.replace import vectorize_graph
from scipy.integrate import solve_ivp

from hierarchical.cvodes import SolverUnavailableError, System, library, solve

needs_solver = pytest.mark.skipif(not find_spec("sundials4py"), reason="needs sundials4py")
# Runs the same kernel through perform, and spares each test the compilation of its graph.
PYTHON = Mode("py", None)
LOGISTIC = System.from_rhs(lambda t, y, p: {"N": p.r * y.N * (1 - y.N / p.K)}, ["N"], ["r", "K"])


def graph(system, **options):
    inputs = [*pt.dmatrices("initial", "parameters", "constants"), pt.lvector(), pt.dvector()]
    return inputs, solve(system, *inputs, **options)


def run(system, initial, parameters, time, *, group=None, constants=None, weights=1.0, **options):
    """The solution, and the gradients of its weighted sum in initial and parameters."""
    inputs, y = graph(system, **{"rtol": 1e-9, "atol": 1e-11} | options)
    function = pytensor.function(inputs, [y, *pt.grad((y * weights).sum(), inputs[:2])], PYTHON)
    constants = np.zeros((len(initial), 0)) if constants is None else constants
    group = np.zeros(len(time), int) if group is None else group
    return function(initial, parameters, constants, group, time)


def one_state(derivative, parameters=(), constants=()):
    return System.from_rhs(lambda t, y, p: {"x": derivative(t, y, p)}, ["x"], parameters, constants)


def logistic(n0, r, capacity, t):
    return capacity / (1 + (capacity / n0 - 1) * np.exp(-r * t))


def central_differences(function, x, step=1e-5):
    shifts = np.diag(step * np.asarray(x))
    return np.array([(function(x + h) - function(x - h)) / (2 * h.sum()) for h in shifts])


def undosed(n_points):
    return [np.zeros((1, n_points), int), np.empty((1, 0, 5))]


def plate(n_groups, seed=0):
    rng = np.random.default_rng(seed)
    initial = rng.uniform(1, 3, (n_groups, 1))
    parameters = rng.uniform([0.3, 5], [2, 20], (n_groups, 2))
    group, time = rng.integers(n_groups, size=20 * n_groups), rng.uniform(0, 10, 20 * n_groups)
    return initial, parameters, np.zeros((n_groups, 0)), group, time


@pytest.fixture(scope="module")
def compiled():
    inputs, y = graph(LOGISTIC)
    return pytensor.function(inputs, [y, *pt.grad(y.sum(), inputs[:2])], mode="NUMBA")


@needs_solver
class TestSolutions:
    @pytest.mark.parametrize(("size", "speed"), [(1, 1), (0.005, 1), (1e8, 1e-7)])
    def test_logistic_matches_its_closed_form_at_any_scale(self, size, speed):
        initial, parameters, _, group, time = plate(20)
        initial, parameters = initial * size, parameters * [speed, size]
        time = time.round(1) / speed
        time[:3], group[group == 4] = 0, 5
        y, d_initial, d_parameters = run(
            LOGISTIC, initial, parameters, time, group=group, rtol=1e-7, atol=1e-7 * size
        )
        x = np.c_[initial, parameters]
        assert_allclose(y[:, 0], logistic(*x[group].T, time), rtol=1e-5)
        for g in range(20):
            t = time[group == g]
            expected = central_differences(lambda v, t=t: logistic(*v, t).sum(), x[g])
            assert_allclose(np.r_[d_initial[g], d_parameters[g]], expected, rtol=1e-4)

    @pytest.mark.parametrize(
        ("f", "initial", "parameters", "time"),
        [
            pytest.param(
                lambda u, v, a, b, c, d: [a * u - b * u * v, d * u * v - c * v],
                [10.0, 5.0],
                [1.1, 0.4, 0.4, 0.1],
                np.linspace(1, 20, 8),
                id="Lotka-Volterra",
            ),
            pytest.param(
                lambda u, v, w, a, b, c: [
                    c * v * w - a * u,
                    a * u - c * v * w - b * v**2,
                    b * v**2,
                ],
                [1.0, 0.0, 0.0],
                [0.04, 3e7, 1e4],
                np.logspace(-2, 5, 8),
                id="Robertson",
            ),
        ],
    )
    def test_systems_match_scipy(self, f, initial, parameters, time):
        n, x = len(initial), np.r_[initial, parameters]
        states, names = list("uvw"[:n]), list("abcd"[: len(parameters)])

        def rhs(t, y, p):
            return dict(
                zip(states, f(*(y[s] for s in states), *(p[k] for k in names)), strict=True)
            )

        def reference(v):
            options = {"method": "LSODA", "t_eval": time, "rtol": 1e-12, "atol": 1e-16}
            return solve_ivp(lambda t, y: f(*y, *v[n:]), (0, time[-1]), v[:n], **options).y.T

        weights = np.random.default_rng(0).uniform(size=(len(time), n)) / reference(x).max(axis=0)
        system, free = System.from_rhs(rhs, states, names), x != 0
        fixed = [state for state, value in zip(states, initial, strict=True) if value == 0]
        y, *gradients = run(
            system, [initial], [parameters], time, weights=weights, atol=1e-14, fixed_initial=fixed
        )

        def total(values):
            v = x.copy()
            v[free] = values
            return (reference(v) * weights).sum()

        gradient = np.concatenate(gradients, axis=1)[0]
        assert_allclose(y, reference(x), rtol=1e-5)
        assert_allclose(gradient[free], central_differences(total, x[free], 1e-4), rtol=1e-4)
        assert_array_equal(gradient[~free], 0)

    @pytest.mark.parametrize("mode", [PYTHON, "NUMBA"])
    def test_a_fixed_initial_value_may_come_before_an_unknown_one(self, mode):
        system = System.from_rhs(lambda t, y, p: {"A": -y.A, "B": y.A - 2 * y.B}, ["A", "B"])
        inputs, y = graph(system, t0=3.0, fixed_initial=["A"])
        gradient = pytensor.function(inputs, pt.grad(y.sum(), inputs[0]), mode)
        assert_allclose(gradient([[1.0, 1.0]], [[]], [[]], [0], [4.0]), [[0, math.exp(-2)]], 1e-4)

    @pytest.mark.parametrize(
        "pulse",
        [
            lambda s: sp.Piecewise((1000, (s > 0) & (s <= 0.001)), (0, True)),
            lambda s: 1000 * (sp.Heaviside(s) - sp.Heaviside(s - 0.001)),
            lambda s: 1000 * sp.Max(0, sp.Min(1000 * s, 2 - 1000 * s)),
            lambda s: sp.Piecewise((500, abs(s) < 0.001), (0, True)),
        ],
    )
    def test_a_short_pulse_of_unit_area_is_not_stepped_over(self, pulse):
        system = one_state(lambda t, y, p: p.a * pulse(t - p.at), ["a"], ["at"])
        y, _, gradient = run(
            system,
            np.zeros((4, 1)),
            np.full((4, 1), 3.0),
            [20.0, 100.0] * 4,
            group=np.repeat(range(4), 2),
            constants=[[10.0], [10.0], [50.0], [np.inf]],
        )
        assert_allclose(y[:, 0], [3, 3, 3, 3, 0, 3, 0, 0], atol=1e-6)
        assert_allclose(gradient[:, 0], [2, 2, 1, 0], atol=1e-6)

    @pytest.mark.parametrize("lags", [(0.7, 2.2), (1.5, 1.5)])
    def test_estimated_lags_have_the_right_gradient(self, lags):
        def exact(x):
            a, b, k = x
            rise = -np.expm1(-k * np.maximum(time[:, None] - [a, b], 0)) / k
            return (rise @ [1, 2]).sum()

        system = one_state(
            lambda t, y, p: sp.Heaviside(t - p.a) + 2 * sp.Heaviside(t / p.b - 1) - p.k * y.x,
            ["a", "b", "k"],
        )
        time, x = np.arange(5.0), np.r_[lags, 0.8]
        y, _, gradient = run(system, [[0.0]], [x], time)
        assert_allclose(y.sum(), exact(x), rtol=1e-6)
        assert_allclose(gradient[0], central_differences(exact, x), rtol=1e-5)

    def test_a_continuous_switch_on_a_state_is_solved(self):
        system = one_state(lambda t, y, p: sp.Piecewise((y.x, y.x < p.c), (p.c, True)), ["c"])
        y, _, gradient = run(system, [[1.0]], [[2.0]], [3.0])
        assert_allclose([y.item(), gradient.item()], [8 - 2 * math.log(2), 3 - math.log(2)], 1e-5)

    def test_a_power_of_zero_is_finite(self):
        system = System.from_rhs(lambda t, y, p: {"x": 1, "z": y.x**p.k}, ["x", "z"], ["k"])
        y, _, gradient = run(system, [[0.0, 0.0]], [[0.5]], [1.0], fixed_initial=["x", "z"])
        assert_allclose([y[0, 1], gradient.item()], [1 / 1.5, -1 / 1.5**2], rtol=1e-5)

    def test_a_changed_closure_constant_is_not_served_stale_code(self):
        rates = [1.0, 2.0, np.nextafter(2, 3)]
        systems = [one_state(lambda t, y, p, k=k: -k * y.x) for k in rates]
        assert len({system.digest for system in systems}) == 3
        for k, system in zip(rates[:2], systems, strict=False):
            inputs, y = graph(system)
            value = pytensor.function(inputs, y, mode="NUMBA")([[1.0]], [[]], [[]], [0], [1.0])
            assert_allclose(value, math.exp(-k), rtol=1e-4)


@needs_solver
class TestExecution:
    def test_numba_solves_once_for_value_and_gradient(self, compiled):
        assert sum("CVODES" in str(node.op) for node in compiled.maker.fgraph.apply_nodes) == 1
        initial, parameters, constants, group, time = plate(11)
        actual = compiled(initial, np.asfortranarray(parameters), constants, group, time)
        expected = run(LOGISTIC, initial, parameters, time, group=group)
        for a, b in zip(actual, expected, strict=True):
            assert_allclose(a, b, rtol=1e-4)

    def test_draws_are_batched_and_only_failing_groups_are_nan(self, capfd):
        inputs, y = graph(LOGISTIC)
        op = vectorize_graph(y, {inputs[1]: pt.dtensor3()}).owner.op.core_op
        initial, parameters, constants, group, time = plate(6)
        draws = np.tile(parameters, (4, 1, 1))
        draws[1, 2, 1], draws[2, 0, 0], draws[3, 5, 0] = -1.0, np.nan, np.inf
        shared = [a[None] for a in (constants, group, time, np.array(0.0), np.array([1e-8]))]
        shared += undosed(len(time))
        expected = np.tile(logistic(initial[group, 0], *parameters[group].T, time), (4, 1))
        expected[1, group == 2] = expected[2, group == 0] = expected[3, group == 5] = np.nan
        assert_allclose(op.batched(initial[None], draws, *shared)[..., 0], expected, rtol=1e-4)
        assert capfd.readouterr() == ("", "")

    @pytest.mark.parametrize("time", [-1.0, np.nan, np.inf])
    def test_an_impossible_time_gives_nan(self, compiled, time):
        assert np.isnan(compiled([[1.0]], [[1.0, 2.0]], [[]], [0], [time])[0]).all()

    def test_empty_inputs_give_empty_outputs(self, compiled):
        y, _, gradient = compiled(*plate(2)[:3], np.zeros(0, int), [])
        assert y.shape == (0, 1)
        assert_array_equal(gradient, np.zeros((2, 2)))

    @pytest.mark.parametrize(
        ("position", "value", "message"),
        [
            (0, [[1.0, 1.0]], "one column per state"),
            (1, [[1.0]], "a column per name"),
            (3, [1], "row numbers"),
            (3, [-1], "row numbers"),
            (4, [1.0, 2.0], "same length"),
        ],
    )
    def test_inconsistent_inputs_raise(self, compiled, position, value, message):
        inputs = [[[1.0]], [[1.0, 2.0]], [[]], [0], [1.0]]
        inputs[position] = value
        with pytest.raises(ValueError, match=message):
            compiled(*inputs)

    def test_threads_equal_serial(self):
        op = graph(LOGISTIC)[1].owner.op.with_sensitivities()

        def job(seed):
            return op.batched(
                *(a[None] for a in plate(40, seed)),
                np.zeros(10),
                np.full((1, 1), 1e-8),
                *undosed(800),
            )

        with ThreadPoolExecutor(4) as pool:
            assert_array_equal(list(pool.map(job, range(8))), [job(seed) for seed in range(8)])

    @pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
    def test_memory_is_flat_over_100_000_solves(self):
        def resident_bytes_after(n_solves):
            # One rate in ten overflows, so that the path of a failure is measured too.
            parameters = np.tile([[[1.0, 5.0]]] * 9 + [[[1e308, 1e-9]]], (100, 1, 1))
            for _ in range(n_solves // 1000):
                op.batched(
                    [[[1.0]]], parameters, [[[]]], [[0]], [[0.01]], [0.0], [[1e-6]], *undosed(1)
                )
            return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

        op = graph(LOGISTIC)[1].owner.op
        before = resident_bytes_after(2000)
        assert resident_bytes_after(100_000) - before < 1e6

    def test_another_process_reuses_the_disk_cache_from_inside_a_cfunc(self, compiled):
        compiled(*plate(2))
        script = """
import pickle, sys, numba, numpy as np, pytensor
from hierarchical.cvodes import linking
inputs, y = pickle.load(sys.stdin.buffer)
inner = pytensor.function(inputs, y, mode="NUMBA").vm.jit_fn
@numba.cfunc("float64(float64)")
def outer(t):
    initial, parameters = np.ones((1, 1)), np.array([[1.0, 2.0]])
    return inner(initial, parameters, np.ones((1, 0)), np.array([0]), np.array([t]))[0][0, 0]
print(outer.ctypes(1.0), linking._link_kernel().cache_hits)
"""
        result = subprocess.run(
            [sys.executable, "-c", script],
            input=pickle.dumps(graph(LOGISTIC)),
            capture_output=True,
            check=True,
            cwd=Path(__file__).parents[2],
        )
        value, hits = map(float, result.stdout.split())
        assert_allclose([value, hits], [logistic(1, 1, 2, 1), 1], rtol=1e-5)


def test_a_system_is_a_value():
    twin = System.from_rhs(lambda t, y, p: {"N": (1 - y.N / p.K) * y.N * p.r}, ["N"], ["r", "K"])
    assert len({LOGISTIC, twin, pickle.loads(pickle.dumps(LOGISTIC))}) == 1


@pytest.mark.parametrize(
    ("rhs", "error", "message"),
    [
        (lambda t, y, p: {}, ValueError, r"no derivative for \['x'\]"),
        (lambda t, y, p: {"x": 0, "z": 0}, ValueError, r"derivative for \['z'\]"),
        (lambda t, y, p: {"x": y.z}, ValueError, r"y\.z.*\['x'\]"),
        (lambda t, y, p: {"x": p.z}, ValueError, r"p\.z.*\['k'\]"),
        (lambda t, y, p: {"x": y[0]}, ValueError, "by name"),
        (lambda t, y, p: {"x": sp.Symbol("z")}, ValueError, "from t, y and p"),
        (lambda t, y, p: [y.x], TypeError, "must return a dict"),
        (lambda t, y, p: {"x": "y.x"}, TypeError, "SymPy expression"),
        (lambda t, y, p: {"x": np.exp(y.x)}, TypeError, r"sympy\.exp"),
        (lambda t, y, p: {"x": math.exp(y.x)}, TypeError, r"sympy\.exp"),
        (lambda t, y, p: {"x": 1 if t > 1 else 0}, TypeError, "Piecewise"),
        (lambda t, y, p: {"x": 1 if p.k == 0 else 0}, TypeError, "Piecewise"),
        (lambda t, y, p: {"x": 1 if p.k else 0}, TypeError, "Piecewise"),
        (lambda t, y, p: {"x": sp.floor(t)}, TypeError, "floor.*does not support"),
        (lambda t, y, p: {"x": y.x / 0}, ValueError, "finite"),
        (lambda t, y, p: {"x": sp.Piecewise((1, t < 1))}, ValueError, "no default"),
        (lambda t, y, p: {"x": sp.Piecewise((1, sp.Eq(t, 1)), (0, True))}, ValueError, "instant"),
        (lambda t, y, p: {"x": sp.Max(0, sp.sin(t))}, ValueError, "linear in t"),
        (lambda t, y, p: {"x": sp.Heaviside(p.k - y.x)}, ValueError, "smooth step"),
    ],
)
def test_a_faulty_rhs_is_told_what_to_do(rhs, error, message):
    with pytest.raises(error, match=message):
        System.from_rhs(rhs, ["x"], ["k"])


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (None, "not installed"),
        (ModuleSpec("sundials4py", None, origin=__file__), "could not be loaded"),
        (find_spec("numpy._core._multiarray_umath"), "does not export.*CVodeCreate"),
    ],
)
def test_a_missing_solver_is_named_with_the_alternative(monkeypatch, spec, message):
    monkeypatch.setattr(library, "find_spec", lambda name: spec)
    system = one_state(lambda t, y, p: -y.x)
    with pytest.raises(SolverUnavailableError, match=f"{message}.*closed form"):
        graph(system)


@needs_solver
def test_the_declared_constants_and_sizes_are_those_of_sundials():
    from sundials4py import core, cvodes

    assert (library.CV_BDF, library.CV_ONE_STEP) == (cvodes.CV_BDF, cvodes.CV_ONE_STEP)
    assert library.SUN_COMM_NULL == core.SUN_COMM_NULL
    assert library.N_VNew_Serial.sig.args[0].name == np.dtype(core.sunindextype).name
    assert library.RHS_SIGNATURE.args[0].name == np.dtype(core.sunrealtype).name

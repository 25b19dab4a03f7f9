import numpy as np
import pandas as pd
import pytest
from scipy import integrate

import hierarchical as hi
from ltsurv.workflow.modelling.graph import ModelGraph

TIMES = np.linspace(0.5, 20, 40)


def signal(t, y, p):
    import sympy

    made = p.size * (1 + sympy.sin(3 * t))
    return {"hidden": made - p.rate * y.hidden, "seen": y.hidden / p.size - y.seen / 10}


def enzyme(t, y, p):
    bound = y.hidden / (p.size + y.hidden)
    return {
        "hidden": p.rate * (p.size - y.hidden) - 5 * p.size * bound * y.seen,
        "seen": bound - y.seen / 10,
    }


def by_scipy(rhs):
    """The measured state, with the hidden one in units of its size."""
    slopes = {
        signal: lambda t, y: [1 + np.sin(3 * t) - 2 * y[0], y[0] - y[1] / 10],
        enzyme: lambda t, y: [
            2 * (1 - y[0]) - 5 * y[0] / (1 + y[0]) * y[1],
            y[0] / (1 + y[0]) - y[1] / 10,
        ],
    }
    tight = {"rtol": 1e-11, "atol": 1e-13, "method": "DOP853"}
    return integrate.solve_ivp(slopes[rhs], (0, 20), [0, 0], t_eval=TIMES, **tight).y[1]


@pytest.mark.parametrize("size", [1, 1e-9, 1e-20])
@pytest.mark.parametrize("rhs", [signal, enzyme])
def test_a_hidden_state_that_starts_at_zero_and_stays_small_is_solved_closely(rhs, size):
    exact = by_scipy(rhs)
    model = hi.ode(
        pd.DataFrame({"t": TIMES, "seen": exact + np.random.default_rng(1).normal(0, 0.1, 40)}),
        rhs,
        y={"seen": "seen"},
        time="t",
        parameters={"rate": hi.Prior("LogNormal", mu=0, sigma=1)},
        constants={"size": size},
        initial={"hidden": 0, "seen": 0},
    )
    level = model.observed_RVs[0].owner.inputs[2]
    (found,) = ModelGraph(model).evaluate("level", lambda: [level], {"rate": np.array([2.0])})
    np.testing.assert_allclose(found[0], exact, atol=2e-5 * exact.max())

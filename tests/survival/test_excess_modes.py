import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import ltsurv as lt


@pytest.mark.parametrize("early", [40, 60])
def test_the_background_explains_the_early_deaths_where_that_fits_far_better(early):
    t = np.r_[np.linspace(0.7, 1.3, early), np.linspace(27, 33, 100 - early)]
    model = lt.regression(
        pd.DataFrame({"t": t, "rate": 0.03}),
        time="t",
        family="weibull",
        background_hazard="rate",
        priors={"k": lt.Prior("LogNormal", mu=0, sigma=1)},
    )
    # The grid leaves out the intercept's prior, which is wide.
    k, scale = np.exp(np.meshgrid(np.linspace(-2, 4, 200), np.linspace(2, 5, 400)))
    cumulative = (t[:, None, None] / scale) ** k
    terms = np.log(0.03 + k * cumulative / t[:, None, None]) - cumulative
    weights = special.softmax(terms.sum(axis=0) + stats.norm.logpdf(np.log(k)))
    found = lt.fit(model, random_seed=1).draws["k"].mean()
    assert found == pytest.approx((weights * k).sum(), rel=0.03)

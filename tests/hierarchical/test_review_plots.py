from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hierarchical as hi

TRIALS = hi.datasets.beta_blockers()
BCG = hi.datasets.bcg(), ("cases_vaccinated", "vaccinated"), ("cases_control", "controls")


@pytest.fixture(autouse=True)
def _close():
    yield
    plt.close("all")


def fitted(*arguments, **options):
    return hi.fit(hi.meta_analysis(*arguments, **options), random_seed=1)


def drawn(ax, gid):
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


def spans(ax, gid):
    return np.array(drawn(ax, gid)[0].get_segments())[:, :, 0]


def names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def assert_legible(ax):
    """No text leaves the figure, or lies on other text."""
    ax.figure.canvas.draw()
    texts = [text for text in (*ax.texts, *ax.get_yticklabels()) if ax.axison or text in ax.texts]
    boxes = [text.get_window_extent().padded(-1) for text in texts]
    assert all(ax.figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_the_forest_shows_each_trials_counts_and_own_interval_in_the_tables_order():
    fit = fitted(TRIALS.head(3).assign(trial=["z $1$", "<b>", "a/b"]), study="trial")
    ax = hi.plot_forest(fit, shrunken=True)
    assert names(ax) == [r"z \$1\$", "<b>", "a/b", "Pooled", "New trial"]
    cells = np.array([3, 35, 3, 36])  # the first trial: 3/38 against 3/39
    centre = np.log(cells[0] * cells[3] / (cells[1] * cells[2]))
    woolf = np.exp(centre + np.array([-1.96, 1.96]) * np.sqrt((1 / cells).sum()))
    np.testing.assert_allclose(spans(ax, "own")[0], woolf, rtol=1e-3)
    assert {"3/38", "3/39", "1.03 (0.19 to 5.45)"} <= {text.get_text() for text in ax.texts}
    expected = np.exp(fit.posterior["effect"].sel(study="z $1$").quantile([0.025, 0.975]))
    np.testing.assert_allclose(spans(ax, "shrunken")[0], expected)
    pooled, (new,) = drawn(ax, "pooled")[0].get_xy()[[0, 2], 0], spans(ax, "new")
    np.testing.assert_allclose(pooled, hi.odds_ratio(fit).quantile([0.025, 0.975]))
    assert new[0] < pooled[0] < pooled[1] < new[1]
    assert_legible(ax)


def test_the_forest_names_every_trial_and_says_where_the_pooled_ratio_holds():
    labels = [f"{'A trial with a long name, ' * (i % 4)}{i}" for i in range(70)]
    trials = TRIALS.iloc[np.arange(70) % 22].assign(trial=labels)
    ax = hi.plot_forest(fitted(trials, study="trial", moderators="nt", pooling="complete"))
    found = [name.replace("\n", " ") for name in names(ax)]
    assert found == [*labels, "Pooled, at the mean moderators"]
    assert_legible(ax)


def test_subgroups_have_their_own_trials_and_diamonds():
    fit = fitted(*BCG, study="study", moderators="allocation", pooling="common")
    ax = hi.plot_forest(fit)
    alternate = BCG[0].query("allocation == 'alternate'").study
    assert names(ax)[:5] == ["allocation: alternate", *alternate, "Subgroup", "allocation: random"]
    diamonds = [each.get_xy()[[0, 2], 0] for each in drawn(ax, "subgroup")]
    np.testing.assert_allclose(diamonds, hi.subgroups(fit)[["lower", "upper"]])


def test_empty_cells_are_drawn_honestly():
    data = pd.DataFrame({"rt": [0, 0, 9], "nt": 50, "rc": [0, 4, 12], "nc": 50})
    texts = [text.get_text() for text in hi.plot_forest(fitted(data, pooling="common")).texts]
    assert texts.count("Not estimable") == 1
    ax = hi.plot_forest(fitted(data, events="rc", n="nc", pooling="common"))
    exact = [stats.binomtest(events, 50).proportion_ci() for events in data.rc]
    np.testing.assert_allclose(spans(ax, "own"), exact, atol=1e-9)


def test_the_funnel_puts_trials_on_the_contours_of_their_p_values():
    data = pd.DataFrame({"se": [0.1, 0.2, 0.3, 0.4, 0.5]}).assign(y=lambda d: 1.96 * d.se)
    ax = hi.plot_funnel(fitted(data, estimate="y", se="se", measure="log_odds_ratio"))
    np.testing.assert_allclose(drawn(ax, "own")[0].get_xydata(), np.c_[np.exp(data.y), data.se])
    contour = next(patch for patch in ax.patches if patch.get_label() == "0.05 < p < 0.1")
    edge, depth = contour.get_xy()[2]
    assert np.log(edge) / depth == pytest.approx(1.96, abs=0.001)
    assert ax.get_title().startswith("Small-study effects: slope 1.")
    assert ax.yaxis_inverted()


def test_the_bubbles_line_is_the_pooled_effect_and_their_areas_follow_precision():
    fit = fitted(*BCG, moderators="latitude", pooling="common")
    ax = hi.plot_bubble(fit)
    x, y = ax.lines[0].get_xydata()[[0, -1]].T
    expected = hi.odds_ratio(fit, pd.DataFrame({"latitude": x})).median(("chain", "draw"))
    np.testing.assert_allclose(y, expected)
    assert BCG[0].study[drawn(ax, "own")[0].get_sizes().argmax()] == "TPT Madras 1980"
    with pytest.raises(ValueError, match="Fit with moderators="):
        hi.plot_bubble(fitted(TRIALS, pooling="complete"))


def test_a_networks_pictures_show_its_trials_effects_and_ranks():
    data = hi.datasets.smoking().replace({"self_help": "Leaflets at $1 or $2, sent by post"})
    fit = hi.fit(hi.network(data, events="quit", n="n", pooling="common"), random_seed=1)
    ax = hi.plot_network(fit)
    numbers = [int(text.get_text()) for text in ax.texts if text.get_text().isdigit()]
    assert sorted(numbers) == [2, 2, 2, 3, 4, 15]
    patients = data.groupby("treatment").n.sum()
    assert np.corrcoef(ax.collections[0].get_sizes(), patients)[0, 1] == pytest.approx(1)
    assert_legible(ax)

    ax, table = hi.plot_ranks(fit, better="higher"), hi.rank_probabilities(fit, better="higher")
    np.testing.assert_allclose(ax.collections[0].get_array(), table[[1, 2, 3, 4]])
    assert r"Leaflets at \$1 or \$2, sent by post" in names(ax)
    assert_legible(ax)

    ax = hi.plot_effects(fit, versus="no_contact")
    ratio = hi.relative_effects(fit).sel(treatment=names(ax)[-1], versus="no_contact")
    np.testing.assert_allclose(
        ax.collections[0].get_segments()[-1][:, 0], ratio.quantile([0.025, 0.975])
    )

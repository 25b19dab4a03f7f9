"""Tables as people save them give the clean result, or an error that says what to do."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ltsurv as lt

CLEAN = lt.datasets.veteran()[["time", "status", "karno", "celltype"]]


def build(data, formula="karno + celltype", **options):
    return lt.regression(data, formula, **{"time": "time", "event": "status"} | options)


def draws(data, *args, **options):
    return lt.fit(build(data, *args, **options), random_seed=1).posterior["beta"].values


@pytest.fixture(scope="module")
def expected():
    return draws(CLEAN)


def with_values(column, values):
    changed = CLEAN.astype({column: object})
    for row, value in values.items():
        changed.loc[row, column] = value
    return changed.infer_objects()


LEVELS = pd.CategoricalDtype([*sorted(set(CLEAN.celltype)), "unused"])
SAME = {
    "nullable": CLEAN.convert_dtypes(),
    "arrow": CLEAN.convert_dtypes(dtype_backend="pyarrow"),
    "objects": CLEAN.astype(object),
    "categorical with an unused level": CLEAN.astype({"celltype": LEVELS, "status": "category"}),
    "polars": pl.from_pandas(CLEAN),
    "shuffled index": CLEAN.set_axis(np.random.default_rng(1).permutation(137)),
    "duplicated index": CLEAN.set_axis([0] * 137),
    "string index": CLEAN.set_axis([f"p{i}" for i in range(137)]),
    "multi-index": CLEAN.set_index([CLEAN.index // 2, CLEAN.index % 2]),
    "boolean events": CLEAN.astype({"status": bool}),
    "nullable boolean events": CLEAN.astype({"status": "boolean"}),
    "floats": CLEAN.astype({"status": float}),
    "unused gaps": CLEAN.assign(comment=None, other=np.nan),
}


@pytest.mark.parametrize("form", SAME)
def test_another_form_of_the_table_gives_the_same_draws(expected, form):
    np.testing.assert_allclose(draws(SAME[form]), expected)


def test_names_may_hold_spaces_and_accents(expected):
    data = CLEAN.rename(columns={"karno": "état général", "time": "durée (j)"})
    np.testing.assert_allclose(draws(data, "`état général` + celltype", time="durée (j)"), expected)
    assert (
        "log(`état général`)" in build(data, "log(`état général`)", time="durée (j)").coords["coef"]
    )


@pytest.mark.parametrize(("censored", "event"), [(1, 2), ("alive", "dead")])
def test_event_value_says_which_code_is_the_event(expected, censored, event):
    data = CLEAN.assign(status=CLEAN.status.map({0: censored, 1: event}))
    np.testing.assert_allclose(draws(data, event_value=event), expected)
    with pytest.raises(lt.DataError, match=r'"status" holds .* in rows 0 .*event_value='):
        build(data)
    with pytest.raises(lt.DataError, match="never holds"):
        build(data, event_value="Died")


def test_empty_rows_are_left_out_and_reported(expected):
    padded = CLEAN.reindex([*range(50), 900, *range(50, 137), 901])
    with pytest.warns(lt.DataWarning, match="900, 901"):
        np.testing.assert_allclose(draws(padded), expected)


TITLED = pd.DataFrame([CLEAN.columns, *CLEAN.values], columns=["Trial 7", "a", "b", "c"])
REFUSED = [
    (with_values("time", {3: -1}), r'"time" is negative in row 3 \(-1\)\. Correct'),
    (with_values("time", {3: np.nan, 8: np.nan}), r'"time" is missing in rows 3 .*, 8 .*Fill'),
    (with_values("time", {3: 0}), r'"time" has an event at time 0 in row 3 .*interval'),
    (with_values("time", {3: "12+"}), r'"time" holds text .* row 3 \("12\+"\).*to_numeric'),
    (with_values("status", {5: 9}), r'"status" holds 0, 1, 9.* row 5 \(9\).*event_value='),
    (with_values("karno", {2: np.inf}), '"karno" is infinite in row 2'),
    *[
        (with_values("karno", {4: v}), '"karno" holds text .* row 4 ')
        for v in ("3,5", "1 200", ".")
    ],
    (CLEAN.assign(karno=[f"{i},5" for i in range(137)]), '"karno" holds text .*decimal='),
    (CLEAN.assign(karno=CLEAN.karno.astype(str) + " pts"), r'"karno" holds text .*C\(karno\)'),
    (with_values("celltype", {7: "Squamous "}), '"celltype" has labels that differ .* row 7 '),
    (with_values("celltype", {7: " "}), '"celltype" is missing in row 7'),
    (with_values("celltype", {7: "?"}), '"celltype" seems to mark missing values in row 7'),
    (CLEAN.assign(time=pd.to_timedelta(CLEAN.time, "D")), '"time" holds dates or durations'),
    (CLEAN.assign(time=pd.Timestamp("2020")), '"time" holds dates .*Timedelta'),
    (CLEAN.assign(karno=4), '"karno" are constant'),
    (CLEAN.assign(celltype="a"), '"celltype" is constant'),
    (CLEAN.assign(karno=3 + 2.5 * (CLEAN.celltype == "large")), '"karno", "cell.*collinear'),
    (CLEAN.rename(columns={"karno": "Karno "}), 'no column "karno".*Did you mean "Karno "'),
    (TITLED, "a title was read as the header"),
    (CLEAN[:0], "no rows"),
]


@pytest.mark.parametrize(("data", "message"), REFUSED, ids=[m[:30] for _, m in REFUSED])
def test_an_ambiguous_table_is_refused_with_column_rows_and_remedy(data, message):
    with pytest.raises(lt.DataError, match=message):
        build(data)


def test_bounds_and_entry_must_be_in_order():
    data = pd.DataFrame({"a": [1, 5, 2], "b": [2, 4, 3], "status": 1})
    with pytest.raises(lt.DataError, match='"a" is above "b" in row 1'):
        lt.regression(data, time=("a", "b"))
    with pytest.raises(lt.DataError, match='"a" is at or after the exit in "b" in row 1'):
        lt.regression(data, time="b", entry="a")


def test_odd_labels_can_be_confirmed():
    data = CLEAN.assign(
        celltype=CLEAN.celltype.map(
            dict(zip(set(CLEAN.celltype), ["1", "2+", "a", "A"], strict=True))
        )
    )
    assert len(build(data, "C(celltype)").coords["coef"]) == 4
    assert len(build(data.astype({"celltype": "category"}), "celltype").coords["coef"]) == 4


def test_an_unseen_level_is_refused_in_a_prediction():
    fit = lt.fit(build(CLEAN), random_seed=1)
    with pytest.raises(lt.DataError, match=r'"celltype" .* row 1 \("oat"\)\. Use one of "adeno"'):
        lt.survival(fit, pd.DataFrame({"karno": 50, "celltype": ["large", "oat"]}), times=[1])


def test_a_term_that_is_undefined_names_its_rows():
    with pytest.raises(lt.DataError, match=r"log\(karno\).* row 6\b"):
        build(with_values("karno", {6: 0}), "log(karno)")


@pytest.mark.parametrize("formula", ["id", "C(number)", "C(number % 400):celltype"])
def test_an_identifier_used_as_a_factor_is_refused(formula):
    data = pd.concat([CLEAN] * 100, ignore_index=True)
    data = data.assign(number=data.index, id=[f"p{i}" for i in data.index])
    with pytest.raises(lt.LimitError, match="identifier"):
        build(data, formula)


@pytest.mark.parametrize(
    "formula",
    [
        "print(karno)",
        "np.load('x')",
        "{karno.sum()}",
        "I([x for x in karno])",
        "I(9**9**9)",
        "I(karno[0])",
    ],
)
def test_a_formula_may_call_only_the_listed_functions(formula):
    with pytest.raises(ValueError, match="not allowed"):
        build(CLEAN, formula)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("karno + karno^2", r"I\(age\*\*2\)"),
        ("karno + log(karno)**2", r"I\(age\*\*2\)"),
        ("I(karno^2)", r"I\(age\*\*2\)"),
        ("factor(karno)", r"C\(\)"),
        (".", "by name"),
        ("karno + offset(log(time))", "exposure="),
        ("karno + strata(celltype)", "shape_formula="),
        ("I((karno > 30) + (karno > 60))", "adds two comparisons"),
        ("log(ph.karno)", "backticks"),
        ("log(`lambda`)", '"lambda" is a Python keyword'),
        ("karno + log(time)", '"time" is the outcome'),
    ],
)
def test_a_formula_that_would_be_misread_is_refused_with_the_remedy(formula, message):
    with pytest.raises(ValueError, match=message):
        build(CLEAN, formula)


def test_powers_and_interactions_written_properly_are_kept():
    names = build(CLEAN, "(karno + celltype)^2 + I((karno - 0.5)**2)").coords["coef"]
    assert len(names) == 1 + 1 + 3 + 3 + 1


def test_the_printed_fit_says_which_codes_were_censoring_and_one_row_may_be_a_dict():
    fit = lt.fit(
        build(with_values("status", {5: 9}), event_value=1, censored=[0, 9]), random_seed=1
    )
    assert "event 1; censored 9, 0" in repr(fit)
    assert lt.survival(fit, {"karno": 50, "celltype": "large"}, times=[1]).sizes["row"] == 1


def test_the_callers_table_is_neither_changed_nor_followed(expected):
    data = CLEAN.copy()
    model = build(data)
    pd.testing.assert_frame_equal(data, CLEAN)
    data.loc[:, "time"] = 1
    np.testing.assert_allclose(lt.fit(model, random_seed=1).posterior["beta"], expected)


def test_a_fit_keeps_its_own_copy_of_arrays_that_a_frame_only_borrowed():
    columns = {name: CLEAN[name].to_numpy(float, copy=True) for name in ("time", "status", "karno")}
    fit = lt.fit(build(pd.DataFrame(columns, copy=False), "karno"), random_seed=1)
    before = lt.survival(fit, times=100)
    columns["karno"] /= 10
    np.testing.assert_array_equal(lt.survival(fit, times=100), before)


@pytest.mark.parametrize(
    ("column", "values", "advice"),
    [
        ("status", CLEAN.status, 'event="status" if 1 means an event'),
        ("censored", 1 - CLEAN.status, 'event="censored", event_value=0 if 1 means censored'),
        ("isDead", CLEAN.status == 1, 'event="isDead" if 1'),
        ("os_status", CLEAN.status + 1, 'event="os_status", with event_value='),
    ],
)
def test_a_forgotten_event_column_is_refused_with_both_readings(column, values, advice):
    data = CLEAN.drop(columns="status").assign(**{column: values})
    with pytest.raises(lt.DataError, match=f"{advice}.* If nothing is censored, drop"):
        build(data, event=None)


def test_a_status_that_is_a_covariate_is_no_forgotten_event():
    data = CLEAN.drop(columns="status").assign(marital_status=np.resize(["single", "wed"], 137))
    assert "events" in build(data, event=None).named_vars


@pytest.mark.parametrize(
    "options",
    [{"event_value": "death"}, {"censored": "none"}, {"event_value": "death", "censored": "none"}],
)
def test_a_second_cause_is_not_taken_for_censoring_unless_listed(expected, options):
    cause = np.where(CLEAN.status, "death", np.where(CLEAN.index % 2, "none", "relapse"))
    data = CLEAN.assign(status=cause)
    with pytest.raises(
        lt.DataError, match=r'"status" holds .*"relapse".* in rows.*censored=.*competing'
    ):
        build(data, **options)
    np.testing.assert_allclose(draws(data, censored=["none", "relapse"]), expected)


def test_yearly_background_rates_with_times_in_days_are_refused():
    data = CLEAN.assign(rate=0.08)
    implied = f"{0.08 * CLEAN.time.sum():,.0f}"
    with pytest.raises(
        lt.DataError, match=f'"rate" imply {implied} deaths, and 128 were seen.*365'
    ):
        build(data, background_hazard="rate")


def test_fractional_weights_are_refused_with_the_reason():
    with pytest.raises(lt.DataError, match=r'"w" is not a whole number.*propensity'):
        build(CLEAN.assign(w=0.5), weights="w")


@pytest.mark.parametrize(
    "twin", ["ade\u0301no", "\uff41d\u00e9no", "ad\u00e9no.", "ad\u00e9no\u200b"]
)
def test_one_label_in_two_forms_is_refused(twin):
    data = CLEAN.replace({"adeno": "ad\u00e9no"})
    data.loc[7, "celltype"] = twin
    with pytest.raises(lt.DataError, match=r'"celltype" has labels that differ .* row 7 '):
        build(data)


def test_a_polars_categorical_has_one_reference_level_in_any_row_order():
    frame = pl.from_pandas(CLEAN).with_columns(pl.col("celltype").cast(pl.Categorical))
    for rows in (frame, frame.reverse()):
        assert build(rows).coords["coef"] == build(CLEAN).coords["coef"]
    order = ["squamous", "smallcell", "adeno", "large"]
    stated = frame.with_columns(pl.col("celltype").cast(pl.String).cast(pl.Enum(order)))
    assert build(stated).coords["coef"][2:] == tuple(f"celltype[T.{x}]" for x in order[1:])

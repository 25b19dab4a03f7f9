"""Grouped data: public data sets, and two simulated ones.

The README beside the CSV files gives each one's origin and licence.
"""

import pandas as pd

from ltsurv.workflow import bundled

__all__ = [
    "bacteria",
    "bcg",
    "beta_blockers",
    "cancer",
    "cbpp",
    "cirrhosis",
    "influenza",
    "phenobarbital",
    "sleep",
    "smoking",
    "theophylline",
    "verbal_aggression",
]


def beta_blockers() -> pd.DataFrame:
    """Deaths in 22 trials of beta-blockers after a heart attack.

    Returns
    -------
    DataFrame
        In each ``trial``, ``rt`` of ``nt`` treated patients and ``rc`` of ``nc`` controls died.

    Examples
    --------
    >>> hi.datasets.beta_blockers().iloc[-1].tolist()
    [22, 22, 680, 39, 674]
    """
    return bundled.read("beta_blockers")


def bcg() -> pd.DataFrame:
    """Tuberculosis in 13 trials of the BCG vaccine.

    Returns
    -------
    DataFrame
        In each ``study``, ``cases_vaccinated`` of ``vaccinated`` and ``cases_control`` of
        ``controls``, with its ``latitude`` (degrees from the equator) and ``allocation``.

    Examples
    --------
    >>> hi.datasets.bcg().shape
    (13, 7)
    """
    return bundled.read("bcg")


def smoking() -> pd.DataFrame:
    """A network of 24 trials of counselling to stop smoking, with a row for each arm.

    Returns
    -------
    DataFrame
        In each ``study``, ``quit`` of the ``n`` people given a ``treatment`` stopped.

    Examples
    --------
    >>> hi.datasets.smoking().shape
    (50, 4)
    """
    return bundled.read("smoking")


def sleep() -> pd.DataFrame:
    """Reaction times of 18 people on each of ten days of a study of restricted sleep.

    Returns
    -------
    DataFrame
        ``Reaction`` (the day's mean, in milliseconds), ``Days`` (0 to 9) and ``Subject``.

    Examples
    --------
    >>> hi.datasets.sleep().shape
    (180, 3)
    """
    return bundled.read("sleep")


def cbpp() -> pd.DataFrame:
    """New cases of contagious bovine pleuropneumonia in 15 herds of zebu cattle in Ethiopia.

    Returns
    -------
    DataFrame
        In each ``herd`` and ``period`` (a factor, 1 to 4), ``incidence`` among ``size`` animals.

    Examples
    --------
    >>> hi.datasets.cbpp().shape
    (56, 4)
    """
    return bundled.read("cbpp").astype({"period": "category"})


def verbal_aggression() -> pd.DataFrame:
    """The answers of 316 people to 24 items on how they would react to a frustration.

    Returns
    -------
    DataFrame
        Each person's ``id``, ``Anger`` score and ``Gender``. Each ``item``'s behaviour (``btype``),
        who is to blame (``situ``), and ``mode`` (want or do). The answer ``resp`` is no, perhaps or
        yes, in that order, and ``r2`` is "Y" for the last two.

    Examples
    --------
    >>> hi.datasets.verbal_aggression().shape
    (7584, 9)
    """
    answers = pd.CategoricalDtype(["no", "perhaps", "yes"], ordered=True)
    return bundled.read("verbal_aggression").astype({"resp": answers})


def cancer() -> pd.DataFrame:
    """Simulated cancer counts in 1,000 counties.

    They are negative binomial, with a rate of 0.1 per head and ``kappa`` = 1.

    Returns
    -------
    DataFrame
        ``X`` cases in a population of ``N``.

    Examples
    --------
    >>> hi.datasets.cancer().shape
    (1000, 2)
    """
    return bundled.read("cancer")


def bacteria() -> pd.DataFrame:
    """Simulated logistic growth of five cultures, each measured 100 times.

    Each starts at 5 and has its own growth rate and capacity. The error is normal, with SD 0.5.

    Returns
    -------
    DataFrame
        ``replicate`` (1 to 5), ``time`` (0.1 to 10) and ``count``.

    Examples
    --------
    >>> hi.datasets.bacteria().shape
    (500, 3)
    """
    return bundled.read("bacteria")


def influenza() -> pd.DataFrame:
    """An outbreak of influenza among the 763 boys of an English boarding school, in 1978.

    Returns
    -------
    DataFrame
        The ``day``, from 1 to 14, and the number of boys ``in_bed``.

    Examples
    --------
    >>> hi.datasets.influenza().shape
    (14, 2)
    """
    return bundled.read("influenza")


def phenobarbital() -> pd.DataFrame:
    """Repeated intravenous doses of phenobarbital in 59 preterm infants, and 155 serum readings.

    Returns
    -------
    DataFrame
        ``Subject``, birth weight ``Wt`` (kg), ``Apgar`` score and ``time`` (hours). Each row has
        either a ``dose`` (mg) or a concentration ``conc`` (mg/L), and the other is missing.

    Examples
    --------
    >>> hi.datasets.phenobarbital().shape
    (744, 6)
    """
    return bundled.read("phenobarbital")


def theophylline() -> pd.DataFrame:
    """Serum concentrations of theophylline in 12 people after one oral dose.

    Returns
    -------
    DataFrame
        ``Subject``, ``Wt`` (kg), ``Dose`` (mg/kg), ``Time`` since the dose (hours) and ``conc``
        (mg/L).

    Examples
    --------
    >>> hi.datasets.theophylline().shape
    (132, 5)
    """
    return bundled.read("theophylline")


def cirrhosis() -> tuple[pd.DataFrame, pd.DataFrame]:
    """The Mayo Clinic's 312 patients with primary biliary cirrhosis, and their 1,945 visits.

    Returns
    -------
    visits : DataFrame
        ``id``, ``year``, ``logbili`` (the log of serum bilirubin in mg/dl), ``albumin`` (g/dl) and
        ``hepato`` (1 if the liver was enlarged; sometimes blank).
    people : DataFrame
        ``id``, ``age``, ``sex``, ``years`` of follow-up, ``status`` ("alive", "transplant" or
        "dead") and ``death`` (1 if dead).

    Examples
    --------
    >>> [len(table) for table in hi.datasets.cirrhosis()]
    [1945, 312]
    """
    return bundled.read("cirrhosis_visits"), bundled.read("cirrhosis")

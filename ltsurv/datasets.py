"""Public survival data, from R's survival and flexsurv packages.

The README beside the CSV files gives each one's origin and licence.
"""

import pandas as pd

from .workflow import bundled

__all__ = [
    "cgd",
    "colon",
    "heart",
    "kidney",
    "life_table",
    "lung_transplants",
    "mgus",
    "motors",
    "turbine",
    "veteran",
]


def veteran() -> pd.DataFrame:
    """The Veterans' Administration lung cancer trial: 137 patients, 128 deaths.

    Returns
    -------
    DataFrame
        ``trt`` (1 standard, 2 test), ``celltype``, ``time`` (days), ``status`` (1 died,
        0 censored), ``karno`` (Karnofsky score), ``diagtime`` (months since diagnosis), ``age``
        (years) and ``prior`` (10 after earlier therapy, else 0).

    Examples
    --------
    >>> int(lt.datasets.veteran()["status"].sum())
    128
    """
    return bundled.read("veteran")


def kidney() -> pd.DataFrame:
    """Times to infection at a dialysis catheter: two for each of 38 patients.

    Returns
    -------
    DataFrame
        ``id`` (the patient), ``time`` (days), ``status`` (1 infected, 0 censored), ``age``
        (years), ``sex`` ("female" or "male") and ``disease``.

    Examples
    --------
    >>> lt.datasets.kidney()["id"].nunique()
    38
    """
    return bundled.read("kidney")


def colon() -> pd.DataFrame:
    """Deaths in two arms of a trial of chemotherapy after surgery for colon cancer.

    Returns
    -------
    DataFrame
        ``rx`` ("Obs" for observation, "Lev+5FU" for levamisole and fluorouracil), ``sex``
        ("female" or "male"), ``age`` (years), ``node4`` (1 with more than four positive lymph
        nodes), ``years`` of follow-up and ``status`` (1 died, 0 censored).

    Examples
    --------
    >>> lt.datasets.colon()["rx"].value_counts().to_dict()
    {'Obs': 315, 'Lev+5FU': 304}
    """
    return bundled.read("colon")


def turbine() -> pd.DataFrame:
    """Nelson's 167 turbine parts, inspected for cracks eight times.

    Returns
    -------
    DataFrame
        The number of ``parts`` that cracked between ``lower`` and ``upper`` days. ``upper`` is
        infinite for those that were sound at the last inspection.

    Examples
    --------
    >>> int(lt.datasets.turbine()["parts"].sum())
    167
    """
    return bundled.read("turbine")


def heart() -> pd.DataFrame:
    """The Stanford heart transplant programme: 103 patients, in a row before and one after surgery.

    Returns
    -------
    DataFrame
        ``id``, ``start`` and ``stop`` (days since acceptance), ``event`` (1 died), ``age`` (years),
        ``surgery`` (1 after an earlier bypass) and ``transplant`` (1 once they have had one).

    Examples
    --------
    >>> lt.datasets.heart()["id"].nunique()
    103
    """
    return bundled.read("heart")


def cgd() -> pd.DataFrame:
    """Repeated infections in a trial of interferon for chronic granulomatous disease.

    Returns
    -------
    DataFrame
        ``id``, ``treat`` ("placebo" or "interferon"), ``age`` (years), ``start`` and ``stop``
        (days) and ``infection`` (1 if the row ends in one).

    Examples
    --------
    >>> int(lt.datasets.cgd()["infection"].sum())
    76
    """
    return bundled.read("cgd")


def mgus() -> pd.DataFrame:
    """Progression to a plasma cell cancer, or death before that, in 1,384 people with MGUS.

    Returns
    -------
    DataFrame
        ``id``, ``age`` (years), ``sex`` ("female" or "male"), ``years`` of follow-up and the
        ``cause`` of its end ("progression", "death" or "none").

    Examples
    --------
    >>> lt.datasets.mgus()["cause"].value_counts().to_dict()
    {'death': 860, 'none': 409, 'progression': 115}
    """
    return bundled.read("mgus")


def lung_transplants() -> pd.DataFrame:
    """Bronchiolitis obliterans syndrome (BOS) and death after 204 lung transplants.

    Returns
    -------
    DataFrame
        ``id``, ``start`` and ``stop`` (years), the ``state`` in between ("well" or "bos") and that
        ``entered`` at the end ("bos", "dead" or "none").

    Examples
    --------
    >>> lt.datasets.lung_transplants()["id"].nunique()
    204
    """
    return bundled.read("lung_transplants")


def motors() -> pd.DataFrame:
    """An accelerated test of 40 motors' insulation, at four temperatures. It is used at 130 °C.

    Returns
    -------
    DataFrame
        ``celsius``, ``hours`` and ``failed`` (1, or 0 if it was still running).

    Examples
    --------
    >>> int(lt.datasets.motors()["failed"].sum())
    17
    """
    return bundled.read("motors")


def life_table() -> pd.DataFrame:
    """Death rates in the United States in 1990.

    Returns
    -------
    DataFrame
        The ``hazard`` per year for each ``sex`` ("female" or "male") and year of ``age``,
        from 0 to 109.

    Examples
    --------
    >>> lt.datasets.life_table().shape
    (220, 3)
    """
    return bundled.read("life_table")

"""Public survival data, from R's survival package.

The README beside the CSV files gives each one's origin and licence.
"""

import pandas as pd

from .workflow import bundled

__all__ = ["colon", "kidney", "life_table", "turbine", "veteran"]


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

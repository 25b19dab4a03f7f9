"""Check the columns of a user's table, once, for every factory and prediction."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from pandas.api import types

from .. import limits
from ..errors import DataError, DataWarning, listing, suggestion, warn

_NUMBER_LIKE = re.compile(r"[<>≤≥~$€£(]?\s*[-+−]?[.,]?\d[\d.,'’\s]*(?:[eE][-+]?\d+)?\s*[+%*)$€£]?")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]")
_PLACEHOLDERS = {".", "?", "-", "--", "na", "n/a", "nan", "null", "#n/a", "<na>"}
_NUMERIC_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean"}
_TIME_KINDS = {"datetime64", "datetime", "date", "time", "timedelta64", "timedelta", "period"}
_MANY_LEVELS = 10


def folded(labels: Iterable[Any]) -> pd.Series:
    """Labels without the differences that are usually slips, or that nobody can see."""

    def fold(label: Any) -> str:
        text = _INVISIBLE.sub("", unicodedata.normalize("NFKC", str(label)))
        return " ".join(text.split()).casefold().removesuffix(".").rstrip()

    return pd.Series([fold(label) for label in labels])


def _gaps(column: pd.Series) -> np.ndarray:
    """Where a column is missing or holds only spaces."""
    if types.is_numeric_dtype(column):
        return np.isnan(column.to_numpy(dtype=float, na_value=np.nan))
    codes, values = pd.factorize(column)
    blank = [isinstance(value, str) and not value.strip() for value in values]
    return np.array([*blank, True])[codes]


def _words(option: Any) -> set[str]:
    """The names of columns that an option might hold, alone or in a formula."""
    if isinstance(option, str):
        return {option, *(word.strip("`") for word in re.findall(r"`[^`]+`|[\w.]+", option))}
    parts = option.values() if isinstance(option, Mapping) else option
    return set().union(*map(_words, parts)) if isinstance(option, Mapping | list | tuple) else set()


def _empty_rows(frame: pd.DataFrame) -> np.ndarray:
    candidates = np.arange(len(frame))
    for position in range(frame.shape[1]):
        candidates = candidates[_gaps(frame.iloc[candidates, position])]
        if not candidates.size:
            break
    return candidates


def _from_arrow(frame: pd.DataFrame) -> pd.DataFrame:
    """Sort unordered categories, which polars and Arrow list as the rows first show them."""
    for name, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype) and not column.cat.ordered:
            frame[name] = column.cat.reorder_categories(column.cat.categories.sort_values())
    return frame


class Table:
    """A data frame that hands out checked columns, and remembers which were used.

    Parameters
    ----------
    data : DataFrame
        A pandas or polars frame, or a mapping of column names to values.
    kept : bool
        Whether a model will keep it. It is then copied, so that later edits do not reach the fit,
        and rows in which every column is empty are left out, with a warning.
    """

    def __init__(self, data: Any, *, kept: bool = False) -> None:
        if hasattr(data, "to_pandas"):
            data = _from_arrow(data.to_pandas())
        elif isinstance(data, Mapping):
            data = pd.DataFrame(data if any(map(np.ndim, data.values())) else [data])
        if not isinstance(data, pd.DataFrame):
            raise TypeError(
                f"Expected a data frame, not {type(data).__name__}. Read a file with "
                "pd.read_csv first, and select one row as data.iloc[[0]]."
            )
        limits.ROWS.check(len(data), "The table has", "Aggregate identical rows, or take a sample.")
        # In a table of one column, an empty row cannot be told from a missing value.
        if kept and data.shape[1] > 1 and (empty := _empty_rows(data)).size:
            warn(f"Left out wholly empty rows: {listing(data.index[empty])}.", DataWarning)
            data = data.iloc[np.delete(np.arange(len(data)), empty)]
        if not len(data):
            raise DataError("The table has no rows. Check the filter that made it.")
        self.frame: pd.DataFrame = data.copy(deep=kept)
        if kept:
            self.frame.index = data.index.copy(deep=True)
        self._used: dict[Any, Any] = {}
        self._mentions: Iterable[Any] = ()

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, name: object) -> bool:
        return name in self.frame.columns

    @property
    def index(self) -> pd.Index:
        """The row labels."""
        return self.frame.index

    def used(self) -> pd.DataFrame:
        """The columns handed out so far, as plain numbers and categoricals."""
        return pd.DataFrame(self._used, index=self.index, copy=False)

    def keep(self, name: Any) -> None:
        """Count a column among those used, with any gaps, when a part of the table was read."""
        column = self.column(name)
        plain = (
            pd.to_numeric(column).to_numpy(float, na_value=np.nan)
            if self.is_numeric(name)
            else None
        )
        self._used.setdefault(name, pd.Categorical(column) if plain is None else plain)

    def column(self, name: Any) -> pd.Series:
        """One column as it stands."""
        if not types.is_hashable(name):
            raise TypeError(
                f"Expected the name of a column, not {type(name).__name__}. To use values or "
                "several columns, put them in one column of the table first."
            )
        if name not in self:
            self._refuse_unknown(name)
        column = self.frame[name]
        if isinstance(column, pd.DataFrame):
            raise DataError(f'Several columns are named "{name}". Rename or drop all but one.')
        return column

    def _refuse_unknown(self, name: Any) -> NoReturn:
        top = self.frame.head(10).reset_index().astype(str)
        holds_name = (top == str(name)).any(axis=1).to_numpy()
        if holds_name.any():
            remedy = (
                f" The name stands in row {self.index[int(holds_name.argmax())]}, so a title was "
                "read as the header. Read the file again with skiprows= or header=."
            )
        elif self.frame.shape[1] == 1 and re.search(r"[;\t,|]", str(self.frame.columns[0])):
            remedy = " The file was not split into columns. Read it again with the right sep=."
        else:
            unread = [column for column in self.frame.columns if column not in self._used]
            remedy = suggestion(name, unread) or " Use one of those names, or add it."
        raise DataError(
            f'The table has no column "{name}". Its columns are '
            f"{listing(self.frame.columns, 20)}.{remedy}"
        )

    def refuse(self, name: Any, bad: np.ndarray, problem: str, remedy: str) -> None:
        """Raise a `DataError` that shows the rows marked ``bad``, if there are any."""
        if not bad.any():
            return
        where = np.flatnonzero(bad)
        shown = [listing([label]) for label in self.index[where[:5]]]
        if name in self:
            values = self.frame[name].iloc[where[:5]]
            shown = [f"{row} ({listing([v])})" for row, v in zip(shown, values, strict=True)]
        rest = f" and {where.size - 5:,} more" if where.size > 5 else ""
        rows = "rows" if where.size > 1 else "row"
        raise DataError(f'Column "{name}" {problem} in {rows} {", ".join(shown)}{rest}. {remedy}')

    def expect(self, options: Iterable[Any]) -> None:
        """Note a model's options, so that one error can name the gaps in every column they use."""
        self._mentions = list(options)

    def _refuse_gaps(self, name: Any, gaps: np.ndarray) -> None:
        if not gaps.any():
            return
        remedy, mentioned = "Fill in the values, or drop those rows first.", _words(self._mentions)
        wanted = (item for item in self.frame.items() if item[0] != name and item[0] in mentioned)
        if others := {key: found for key, column in wanted if (found := _gaps(column)).any()}:
            counts = ", ".join(f'"{key}" in {found.sum():,}' for key, found in others.items())
            total = np.any([gaps, *others.values()], axis=0).sum()
            remedy = (
                f"So is {counts}, which makes {total:,} of the {len(self):,} rows. Fill in the "
                f"values, or drop those rows with dropna(subset={[name, *others]})."
            )
        self.refuse(name, gaps, "is missing", remedy)

    def is_numeric(self, name: Any) -> bool:
        """Whether a column holds numbers or booleans, and is not a Categorical."""
        column = self.column(name)
        return types.is_numeric_dtype(column) or types.infer_dtype(column) in _NUMERIC_KINDS

    def numbers(
        self, name: Any, *, infinite: bool = False, gap_remedy: str = "", needed: Any = True
    ) -> np.ndarray:
        """A column of numbers, finite unless ``infinite``, with no gaps in the rows ``needed``."""
        column = self.column(name)
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.astype(object)
        self._refuse_dates(name, column)
        gaps = _gaps(column) & needed
        if gap_remedy:
            self.refuse(name, gaps, "is missing", gap_remedy)
        self._refuse_gaps(name, gaps)
        if not types.is_numeric_dtype(column) and types.infer_dtype(column) not in _NUMERIC_KINDS:
            self._refuse_text(name, "")
        values = column.to_numpy(dtype=float, copy=True, na_value=np.nan)
        if not infinite:
            self.refuse(name, np.isinf(values), "is infinite", "Correct or drop those rows.")
        self._used.setdefault(name, values)
        return values

    def _refuse_dates(self, name: Any, column: pd.Series) -> None:
        if column.dtype.kind in "mM" or types.infer_dtype(column) in _TIME_KINDS:
            self.refuse(
                name,
                np.ones(len(self), bool),
                "holds dates or durations",
                "Convert it to a number in the unit you want, such as "
                '(end - start) / pd.Timedelta("1D").',
            )

    def _refuse_text(self, name: Any, alternative: str) -> None:
        unreadable = pd.to_numeric(self.column(name).astype(object), errors="coerce").isna()
        self.refuse(
            name,
            unreadable.to_numpy() if unreadable.any() else np.ones(len(self), bool),
            "holds text where numbers are expected",
            "Correct those values and convert with pd.to_numeric, or read the file again with "
            f"decimal=, thousands= or na_values=.{alternative}",
        )

    def positive(self, name: Any) -> np.ndarray:
        """A column of numbers above zero."""
        values = self.numbers(name)
        self.refuse(name, values <= 0, "is not positive", "Correct or drop those rows.")
        return values

    def non_negative(
        self, name: Any, *, infinite: bool = False, gap_remedy: str = ""
    ) -> np.ndarray:
        """A column of numbers that are zero or more."""
        values = self.numbers(name, infinite=infinite, gap_remedy=gap_remedy)
        self.refuse(name, values < 0, "is negative", "Correct or drop those rows.")
        return values

    def counts(
        self, name: Any, remedy: str = "Give counts, not rates or proportions."
    ) -> np.ndarray:
        """A column of whole numbers that are zero or more."""
        values = self.non_negative(name)
        whole = np.rint(values)
        self.refuse(name, np.abs(values - whole) > 1e-9, "is not a whole number", remedy)
        return whole.astype(np.int64)

    def labels(self, name: Any, *, confirmed: bool = False) -> pd.Categorical:
        """A column of labels, without its unused categories.

        Labels that look like slips are refused unless ``confirmed`` or the column is a Categorical.
        """
        column = self.column(name)
        self._refuse_gaps(name, _gaps(column))
        if isinstance(column.dtype, pd.CategoricalDtype):
            confirmed = True
        codes, values = pd.factorize(column, sort=True)
        # 3.0 and 3 are one label, whichever way a spreadsheet or a dropped gap left the column.
        levels = [int(v) if isinstance(v, float) and v.is_integer() else v for v in values.tolist()]
        labels = pd.Categorical.from_codes(codes, pd.Index(levels, tupleize_cols=False))
        if not confirmed:
            self._refuse_near_twins(name, labels)
        plain = self.is_numeric(name)
        self._used.setdefault(name, pd.to_numeric(column).to_numpy(copy=True) if plain else labels)
        return labels

    def _refuse_near_twins(self, name: Any, labels: pd.Categorical) -> None:
        plain = folded(labels.categories)
        twins = plain.duplicated(keep=False).to_numpy()
        if twins.any():
            sizes = pd.Series(np.bincount(labels.codes))
            rarer = ~sizes.index.isin(sizes.groupby(plain).idxmax())
            self.refuse(
                name,
                rarer[labels.codes],
                "has labels that differ only in case, spaces, Unicode form or a full stop "
                f"({listing(labels.categories[twins])})",
                'Tidy them with .str.normalize("NFKC").str.strip(" .").str.lower(), or confirm '
                'that they are distinct with .astype("category").',
            )

    def groups(self, name: Any) -> pd.Categorical:
        """A column of group identifiers."""
        count = self.column(name).nunique()
        limits.GROUPS.check(count, f'Column "{name}" has', "Is it an identifier of rows?")
        return self.labels(name)

    def covariate(self, name: Any, *, as_factor: bool) -> np.ndarray | pd.Categorical:
        """A column in a formula: numbers, or the labels of a factor."""
        column = self.column(name)
        confirmed = as_factor or isinstance(column.dtype, pd.CategoricalDtype)
        if not confirmed and self.is_numeric(name):
            return self.numbers(name)
        distinct = column.dropna().drop_duplicates()
        confirm = f' If they are labels, write C({name}) or use .astype("category").'
        if not confirmed:
            self._refuse_dates(name, column)
            digits = distinct.head(1000).astype(str).str.match(r"\s*[-+]?\d")
            if len(distinct) > _MANY_LEVELS and digits.mean() > 0.5:
                self._refuse_text(name, confirm)
        remedy = "Is it an identifier? Leave it out, or model it as a group."
        limits.DESIGN_COLUMNS.check(len(distinct), f'Column "{name}" would make', remedy)
        labels = self.labels(name, confirmed=confirmed)
        if confirmed:
            return labels
        levels = pd.Series(labels.categories.astype(str), dtype=object).str.strip()
        placeholder = levels.str.casefold().isin(_PLACEHOLDERS).to_numpy()[labels.codes]
        numeric = np.array([bool(_NUMBER_LIKE.fullmatch(level)) for level in levels])[labels.codes]
        if numeric.any() and numeric[~placeholder].mean() > 0.5:
            self._refuse_text(name, confirm)
        self.refuse(
            name,
            placeholder,
            "seems to mark missing values",
            f"Fill in the values, or drop those rows first.{confirm}",
        )
        return labels

    def codes(self, name: Any, levels: Iterable[Any]) -> np.ndarray:
        """Each row's position among the fitted ``levels``. An unseen level is refused."""
        known = pd.Index(list(levels), dtype=object, tupleize_cols=False)
        labels = self.labels(name, confirmed=True)
        codes = known.get_indexer(labels.categories.astype(object))[labels.codes]
        self.refuse(
            name,
            codes < 0,
            "holds a level that the fit has not seen",
            f"Use one of {listing(known)}, or fit again with rows of that level.",
        )
        return codes

"""Algorithms on plain arrays: modes, importance sampling, diagnostics and summaries."""

from . import psis, summaries
from .cubature import Rule, ladder, scattered
from .diagnostics import Diagnostics, by_parameter, diagnose, element_name
from .mode import Mode, Objective, maximise, settle
from .psis import log_mean_exp, log_sum_exp, pareto_k
from .search import (
    FEW,
    MOST_MODES,
    Height,
    Peak,
    Search,
    Span,
    apart,
    images,
    line_peaks,
    scan,
    summits,
    worth_having,
)
from .summaries import as_coordinate, statistics, summarize

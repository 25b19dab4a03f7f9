"""Time and peak memory on large tables, each in a process of its own."""

from functools import partial

from harness import Row, case, figure, in_new_process, size, times


def memory(what, gigabytes, limit):
    return Row(what, f"{figure(gigabytes)} GB", f"{limit} GB", gigabytes / limit, most=1)


def million(kind):
    sizes = size([100_000, 1_000_000], [1000, 2000])
    (small, large), peak = in_new_process("fit_and_loo", kind, sizes)
    what = f"{kind}: fit and LOO on 1,000,000 rows"
    yield times(what, sum(large), "100,000 rows", sum(small), most=12)
    for rows, (fit, loo) in {"100,000": small, "1,000,000": large}.items():
        yield times(f"{kind}: LOO on {rows} rows", loo, "the fit or 1 s", max(fit, 1), most=1)
    yield memory(f"{kind}: peak memory", peak, 2)


for kind, seconds in {"ltw": 120, "longitudinal": 50, "rates": 90}.items():
    case(f"million-{kind}", seconds)(partial(million, kind))


@case("standardised", 40)
def standardised():
    seconds, peak = in_new_process("standardised", size(10_000, 100))
    yield memory(f"Standardised curves, 10,000 people x 100 times ({figure(seconds)} s)", peak, 1)

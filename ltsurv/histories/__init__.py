"""Start/stop rows, as the pieces of each person's history."""

from .assembly import start_stop
from .pieces import CLOCKS, Pieces, changes, latest, read_rows
from .published import reconstruct
from .slips import refuse_chained, refuse_rows_after_events, refuse_stop_times, set_by_events
from .states import Move, States, reachable, read_entered, read_states

"""Start/stop rows, as the pieces of each person's history."""

from .assembly import start_stop
from .pieces import CLOCKS, Pieces, changes, read_rows
from .slips import refuse_chained, refuse_rows_after_events, refuse_stop_times
from .states import Move, States, reachable, read_entered, read_states

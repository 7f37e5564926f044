"""The compiled side of threading: a caller posts a loop on a board, and workers take pieces.

No step needs the GIL, so a hand-off takes about a microsecond. The caller posts a job by writing
its fields and then its number of tickets. Whoever draws a ticket above 0 is owed a piece, and
may read the fields, because the job cannot end before that piece does.

The pieces lie in shares, and a thread begins with its own. So from call to call the same data meets
the same core, and is found in its cache. One that has finished its share helps with the next.
"""

from typing import Any

from numbact.cpu.float_mode import IEEE_MODE, swap_mode
from numbact.cpu.native import (
    address_of,
    atomic_add,
    atomic_load,
    atomic_swap,
    call_at,
    call_loop,
    on_stack,
    words_at,
)
from numbact.maths.primitives import scalar

# The words of a recipe: three addresses, and the least number of elements worth a thread.
LOOP, CONSTANTS, BOARD, GRAIN, RECIPE_WORDS = range(5)

# The words of the board. Those that threads poll have a cache line each.
_TICKETS, _UNFINISHED, PRESENT, YIELD, _WELCOME = 0, 8, 16, 17, 18
_TAKEN, _LOOP, _CONSTANTS, _OUT, _GRAD, _X, _START, _STOP, _STEP, _SHARES, _EACH = range(24, 35)
# Then for each share, how many of its pieces have been asked for.
_ASKED, _LINE_WORDS, _MOST_SHARES = 40, 8, 256
BOARD_WORDS = _ASKED + _LINE_WORDS * _MOST_SHARES

# Once a job has ended a worker yields the processor this often, for about 0.1 ms, and then sleeps.
_PATIENCE = 150
# More pieces than threads let a late or slow thread take fewer, where they are this many grains.
_MOST_PIECES_PER_THREAD, _GRAINS_PER_SPARE_PIECE = 4, 4
# Long pieces are whole vectors long.
_ALIGNED_FROM, _ALIGNMENT = 4096, 256


@scalar
def _run(loop: int, start: int, stop: int, out: int, grad: int, x: int, constants: int) -> None:
    before = swap_mode(IEEE_MODE)
    call_loop(loop, start, stop, out, grad, x, constants)
    swap_mode(before)


@scalar
def run_here(recipe: Any, start: int, stop: int, arrays: tuple[int, int, int]) -> None:
    _run(recipe[LOOP], start, stop, arrays[0], arrays[1], arrays[2], recipe[CONSTANTS])


@scalar
def _claim(board: Any, worker: int) -> int:
    """The number of a piece, for the holder of a ticket."""
    while True:
        share: int = worker % board[_SHARES]
        asked: int = atomic_add(board, _ASKED + _LINE_WORDS * share, 1)
        if asked < board[_EACH]:
            return int(share * board[_EACH] + asked)
        worker += 1


@scalar
def _run_a_piece(board: Any, worker: int) -> bool:
    ticket = atomic_add(board, _TICKETS, -1) if atomic_load(board, _TICKETS) > 0 else 0
    if ticket <= 0:
        return False
    start = board[_START] + _claim(board, worker) * board[_STEP]
    stop = min(start + board[_STEP], board[_STOP])
    if start < stop:
        _run(board[_LOOP], start, stop, board[_OUT], board[_GRAD], board[_X], board[_CONSTANTS])
    atomic_add(board, _UNFINISHED, -1)
    return True


def launch(recipe: Any, threads: int, start: int, stop: int, out: Any, grad: Any, x: Any) -> None:
    """Run the recipe's loop from start to stop, with whichever workers are present."""
    _post(recipe, threads, start, stop, (address_of(out), address_of(grad), address_of(x)))


def launch_five(
    recipe: Any, threads: int, start: int, stop: int, a: Any, b: Any, c: Any, d: Any, e: Any
) -> None:
    """The same for five arrays. In place of x, the loop gets the list of their addresses."""
    listed = on_stack((address_of(a), address_of(b), address_of(c), address_of(d), address_of(e)))
    _post(recipe, threads, start, stop, (0, 0, listed))


@scalar
def _post(recipe: Any, threads: int, start: int, stop: int, arrays: tuple[int, int, int]) -> None:
    board, length = words_at(recipe[BOARD]), stop - start
    # While another caller has the board the cores are in use anyway.
    if threads < 2 or atomic_swap(board, _TAKEN, 1):
        run_here(recipe, start, stop, arrays)
        return
    shares = min(threads, _MOST_SHARES)
    each = length // (shares * recipe[GRAIN] * _GRAINS_PER_SPARE_PIECE)
    each = max(1, min(each, _MOST_PIECES_PER_THREAD))
    count = shares * each
    step = -(-length // count)
    if step >= _ALIGNED_FROM:
        step = -(-step // _ALIGNMENT) * _ALIGNMENT
    board[_LOOP], board[_CONSTANTS] = recipe[LOOP], recipe[CONSTANTS]
    board[_OUT], board[_GRAD], board[_X] = arrays
    board[_START], board[_STOP], board[_STEP] = start, stop, step
    board[_SHARES], board[_EACH] = shares, each
    for share in range(shares):
        board[_ASKED + _LINE_WORDS * share] = 0
    atomic_swap(board, _WELCOME, threads - 1)
    atomic_swap(board, _UNFINISHED, count)
    atomic_swap(board, _TICKETS, count)
    while _run_a_piece(board, 0):
        pass
    while atomic_load(board, _UNFINISHED):
        call_at(board[YIELD], ())
    atomic_swap(board, _TAKEN, 0)


def attend(board: Any, worker: int) -> None:
    """Take pieces until none has come for a while, or until there are more workers than wanted."""
    atomic_add(board, PRESENT, 1)
    idle = 0
    while idle < _PATIENCE:
        if atomic_load(board, _TICKETS) <= 0:
            idle += atomic_load(board, _UNFINISHED) == 0
            call_at(board[YIELD], ())
        elif atomic_load(board, PRESENT) <= atomic_load(board, _WELCOME):
            _run_a_piece(board, worker)
            idle = 0
        elif atomic_add(board, PRESENT, -1) > atomic_load(board, _WELCOME):
            return
        else:  # enough others left first
            atomic_add(board, PRESENT, 1)
    atomic_add(board, PRESENT, -1)

"""Faults and crashes thrown at the order path, judged from the loopback venue's own books.

    python -m tests.chaos                  # everything: `make chaos`
    python -m tests.chaos --seed 417       # one schedule alone, with its story
    python -m tests.chaos --help           # other parts alone

A schedule (`schedule.py`) is played through the daemon's loop, engine, journal and broker, and ccxt
over HTTP, with the shipped time-outs and pauses, in virtual time (`play.py`). Only its setups and
rulings are scripted. `kills.py` and `table.py` do the same to `kestrel run` itself, in real time.
`judge.py` and `conduct.py` say what counts as a failure.
"""

"""The sections, in the manual's order. Each is a module that has:

- `CASES`, what to run;
- `tables(results)` and `targets(results)`, what to say about it;
- `headlines(results)`, if it has rows in the table of wins and losses;
- `panels(results)`, if it has a part in the chart.
"""

from . import (
    calls,
    crowd,
    fib,
    files,
    hooks,
    http,
    memory,
    modes,
    moving,
    patterns,
    redis,
    requests,
    scheduler,
    service,
    traffic,
    virtual,
    workers,
)

SECTIONS = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        requests,
        service,
        fib,
        traffic,
        memory,
        scheduler,
        patterns,
        workers,
        files,
        moving,
        virtual,
        redis,
        hooks,
        calls,
        crowd,
        modes,
        http,
    )
}
# These only guard against regressions, and have no place in the manual.
UNPUBLISHED = "calls", "crowd", "modes", "http"

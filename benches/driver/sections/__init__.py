"""The sections, in the manual's order. Each is a module that has:

- `CASES`, what to run;
- `tables(results)` and `targets(results)`, what to say about it;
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
    redis,
    requests,
    scheduler,
    traffic,
    virtual,
    workers,
)

SECTIONS = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        scheduler,
        fib,
        calls,
        traffic,
        memory,
        crowd,
        workers,
        modes,
        moving,
        requests,
        http,
        files,
        hooks,
        redis,
        virtual,
    )
}

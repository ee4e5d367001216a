"""How often the privacy checks stop a valid submission, and detect patients resent under new ids.

A draw is one history for each cell of the table, and one of each kind of valid history.
"""

from collections import Counter

from benchmarks.reporting import create_command
from testing.submission_histories import (
    FIELDS,
    REPEATS,
    VALID_HISTORIES,
    count_outcomes,
    measure_detection_rate,
)


def measure_checks(seeds):
    for name, repeat in REPEATS.items():
        yield {
            "submission": name,
            "stopped": " / ".join(
                f"{measure_detection_rate(repeat, *fields, len(seeds), seeds.start):.0%}"
                for fields in FIELDS.values()
            ),
        }
    outcomes = sum((count_outcomes(h, len(seeds), seeds.start) for h in VALID_HISTORIES), Counter())
    total = outcomes.total()
    yield {"submission": "valid", "stopped": f"{total - outcomes['passed']} of {total:,}"}


if __name__ == "__main__":
    create_command(measure_checks, default_draws=200)()

"""A big lab on PostgreSQL and Redis, at its full size and at a tenth of it.

python -m benchmarks.scale [pages] [fleet] [upload]

The full size is 1,000,000 results, 200 names and 100 hosts. It takes about 6 GB of disk, and the
upload another 9.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.common import print_host
from benchmarks.scale import fleet, history, pages, upload
from benchmarks.scale.lab import DurablePostgres, Size, Templates, open_lab
from tests.servers import Redis

FULL = Size(results=1_000_000, names=200, hosts=100)
TENTH = Size(results=100_000, names=20, hosts=10)


def main(parts: list[str]) -> None:
    print_host()
    with tempfile.TemporaryDirectory() as scratch, DurablePostgres() as postgres, Redis() as redis:
        folder, timings = Path(scratch), []
        templates = Templates.measure(folder)
        for size in (TENTH, FULL):
            print(f"\n{size}", flush=True)
            with open_lab(folder / str(size.hosts), postgres.new_database(), redis.url) as lab:
                history.fill(lab, templates, size)
                if "pages" in parts:
                    timings.append(pages.measure(lab))
                if "fleet" in parts:
                    fleet.run(lab, templates, size)
                if "upload" in parts:
                    upload.run(lab, folder, size.hosts * 30 * 10**6)
        if timings:
            pages.report(*timings)


if __name__ == "__main__":
    main(sys.argv[1:] or ["pages", "fleet", "upload"])

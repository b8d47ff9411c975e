"""A big lab on PostgreSQL and Redis, at its full size and at a tenth of it.

python -m benchmarks.scale [pages] [fleet] [upload] [--size RESULTS NAMES HOSTS]

The full size is 1,000,000 results, 200 names and 100 hosts. It takes about 6 GB of disk, and the
upload another 9.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.common import print_host
from benchmarks.scale import fleet, history, pages, upload
from benchmarks.scale.lab import DurablePostgres, Size, Templates, open_lab
from tests.servers import Redis

FULL = Size(results=1_000_000, names=200, hosts=100)
TENTH = Size(results=100_000, names=20, hosts=10)
PARTS = ["pages", "fleet", "upload"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--size", nargs=3, type=int, help="One size, in place of the two.")
    parser.add_argument("--job-s", type=float, default=20)
    parser.add_argument("--lease-s", default="30")
    asked = parser.parse_args()
    parts, sizes = asked.parts, [Size(*asked.size)] if asked.size else [TENTH, FULL]
    print_host()
    with tempfile.TemporaryDirectory() as scratch, DurablePostgres() as postgres, Redis() as redis:
        folder, timings = Path(scratch), []
        templates = Templates.measure(folder)
        for size in sizes:
            print(f"\n{size}", flush=True)
            home, database = folder / str(size.hosts), postgres.new_database()
            with open_lab(home, database, redis.url, asked.lease_s) as lab:
                history.fill(lab, templates, size)
                if "pages" in parts:
                    timings.append(pages.measure(lab))
                if "fleet" in parts:
                    fleet.run(lab, templates, size, asked.job_s)
                if "upload" in parts:
                    upload.run(lab, folder, size.hosts * 30 * 10**6)
        if timings:
            pages.report(timings[0], timings[-1])


if __name__ == "__main__":
    main()

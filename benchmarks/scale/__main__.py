"""A big lab on PostgreSQL and Redis, at its full size and at a tenth of it.

python -m benchmarks.scale [pages] [fleet] [upload] [--size RESULTS NAMES HOSTS]
python -m benchmarks.scale replicas [--hosts 100] [--waves 3] [--delay-ms 0 1]

The full size is 10,000,000 results, 200 names and 100 hosts. It takes about 16 GB of disk, and the
upload another 9.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.common import print_host
from benchmarks.scale import fleet, history, link, pages, replicas, upload
from benchmarks.scale.lab import DurablePostgres, Size, Templates, open_lab
from tests.servers import Redis

FULL = Size(results=10_000_000, names=200, hosts=100)
TENTH = Size(results=1_000_000, names=20, hosts=10)
PARTS = ["pages", "fleet", "upload"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--size", nargs=3, type=int, help="One size, in place of the two.")
    parser.add_argument("--job-s", type=float, default=20)
    parser.add_argument("--lease-s", default="30")
    parser.add_argument("--hosts", type=int, default=100, help="A multiple of 10.")
    parser.add_argument("--waves", type=int, default=3, help="For each number of replicas.")
    parser.add_argument("--delay-ms", nargs="+", type=float, default=[0, 1])
    asked = parser.parse_args()
    parts, sizes = asked.parts, [Size(*asked.size)] if asked.size else [TENTH, FULL]
    print_host()
    with tempfile.TemporaryDirectory() as scratch, DurablePostgres() as postgres, Redis() as redis:
        folder, timings = Path(scratch), []
        templates = Templates.measure(folder)
        for delay_ms in asked.delay_ms if "replicas" in parts else ():
            print(
                f"\n{asked.hosts} hosts, {delay_ms:g} ms added to the database's link", flush=True
            )
            with link.delayed(postgres.new_database(), postgres.port, delay_ms) as database:
                home = folder / f"replicas-{delay_ms}"
                replicas.run(home, database, redis.url, templates, asked.hosts, asked.waves)
        for size in sizes if set(parts) & set(PARTS) else ():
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
            pages.report(*reversed(timings))


if __name__ == "__main__":
    main()

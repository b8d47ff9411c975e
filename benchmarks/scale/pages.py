"""Times every page and list route, one request after another."""

import time

REQUESTS = 40
GOAL_MS, GOAL_RATIO = 300, 2
_NAME = "model-007"


def _routes(lab, api) -> dict[str, str]:
    """By the pattern that the report shows."""

    def get(path):
        return api.get(path).raise_for_status().json()

    versions = get(f"/names/{_NAME}/versions")["versions"]
    baseline = get(f"/names/{_NAME}")["baselines"][0]["baseline"]
    check = get(f"/runs/{versions[0]['run']}")
    with lab.connect() as connection:
        query = "SELECT id FROM runs WHERE kind = 'bench' ORDER BY created_at {} LIMIT 1 OFFSET 1"
        bench, old = (connection.execute(query.format(o)).fetchone()[0] for o in ("DESC", "ASC"))
    ids = {
        "NAME": _NAME,
        "MODEL": baseline["model"]["id"],
        "BASE": check["rivals"][0]["model"]["id"],
        "CANDIDATE": check["model"]["id"],
        "CHECK": check["id"],
        "BENCH": bench,
        "OLD": old,
        "RESULT": check["results"][0]["id"],
        "SERIES": str(get(f"/names/{_NAME}/series")["series"][0]["id"]),
        "ALERT": get("/alerts")["alerts"][0]["id"],
        "HOST": "host-003",
    }
    pages = """/ /?target=5 /?provider=cpu&level=basic /?search=NAME /models /models?search=NAME
        /models/MODEL /models/MODEL/graph /runs /runs?state=failed /runs?before=OLD /runs/CHECK
        /runs/BENCH /results/RESULT /compare /compare?base=BASE&candidate=CANDIDATE /hosts
        /hosts/HOST /alerts /alerts?state=all /alerts/ALERT /new
        /new?model=MODEL /settings /metrics /runs?search=NAME /runs?model=NAME /runs?search=absent
        /runs?kind=tune /models?search=absent /?search=absent /?provider=absent"""
    lists = """/runs /runs?before=OLD /runs/CHECK /names /names/NAME/versions /names/NAME/series
        /names/NAME/series/SERIES /watches /alerts /hosts /tokens /channels /projects
        /models/MODEL/variants /runs?name=NAME /runs?host=HOST /runs?host=HOST&before=OLD /results
        /results?name=NAME /results?host=HOST /results?name=NAME&host=HOST /results?model=MODEL"""
    found = {}
    for pattern in (*pages.split(), *(f"/api/v1{each}" for each in lists.split())):
        found[pattern] = lab.url + pattern
        for key, value in ids.items():
            found[pattern] = found[pattern].replace(key, value)
    return found


def measure(lab) -> dict[str, tuple[float, float]]:
    """The milliseconds of each route's first request, and the p95 of the others."""
    api, found = lab.client("admin"), {}
    for pattern, url in _routes(lab, api).items():
        timings = []
        for _ in range(1 + REQUESTS):
            start = time.perf_counter()
            api.get(url, headers={"Accept": "text/html"}).raise_for_status()
            timings.append(1000 * (time.perf_counter() - start))
        found[pattern] = timings[0], sorted(timings[1:])[int(0.95 * REQUESTS) - 1]
    return found


def report(full: dict, tenth: dict | None = None) -> None:
    print(f"\n{'ms':44}{'first':>8}{'p95':>8}" + f"{'a tenth':>9}{'ratio':>7}" * bool(tenth))
    for pattern, (first, p95) in full.items():
        line, missed = f"{pattern:44}{first:8.0f}{p95:8.0f}", p95 >= GOAL_MS
        if tenth:
            small = tenth[pattern][1]
            line += f"{small:9.0f}{p95 / small:7.1f}"
            missed |= p95 > GOAL_RATIO * small
        print(line + " MISSED" * missed)

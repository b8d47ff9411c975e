"""Tallies the trials that `gate.py` recorded."""

import statistics
from collections import Counter, defaultdict

import peers


def _holds_truth(record: dict) -> bool:
    low, high = record["change_low_pct"], record["change_high_pct"]
    return low is not None and low <= record["truth_pct"] <= high


def _noise(record: dict) -> str:
    return "neighbour" if record["neighbour"] else "idle"


def _grouped(records: list[dict], key) -> list[tuple[tuple, list[dict]]]:
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return sorted(groups.items())


def _verdicts(records: list[dict], tool: str) -> str:
    counts = Counter(record[tool] for record in records)
    return ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())


def _add_peers(records: list[dict]) -> None:
    """Bencher has a history for each model, thread count and kind of noise: its best case."""
    histories = defaultdict(list)
    for record in records:
        history = histories[record["model"], record["threads"], record["neighbour"]]
        history += record["history"]
        record["Bencher"] = "slower" if peers.bencher_alerts(history, record["bencher"]) else "same"
        history += [] if record["truth_pct"] else [record["bencher"]]
        for factor in (1.1, 1.02):
            record[f"asv {factor}"] = peers.asv_verdict(*record["asv"], factor)


def print_report(records: list[dict]) -> None:
    for key, some in _grouped(records, lambda r: (r["case"], r["model"], r["threads"], _noise(r))):
        seconds = [record["seconds"] for record in some]
        print(
            f"{', '.join(map(str, key))} ({statistics.median(r['base_p50_ms'] for r in some):.3g} "
            f"ms): {_verdicts(some, 'verdict')}; interval right in {sum(map(_holds_truth, some))} "
            f"of {len(some)}; median {statistics.median(seconds):.1f} s, most {max(seconds):.0f} s;"
            f" mean change {statistics.fmean(record['change_pct'] for record in some):+.2f}%"
        )
    print(f"The interval holds the truth in {sum(map(_holds_truth, records))} of {len(records)}.")
    thorough = [record for record in records if record["case"] == "thorough"]
    in_time = sum(record["verdict"] == "slower" and record["seconds"] <= 60 for record in thorough)
    print(f"Thorough: slower within 60 s in {in_time} of {len(thorough)}.")
    _add_peers(shared := [record for record in records if "asv" in record])
    for key, some in _grouped(shared, lambda record: (record["case"], _noise(record))):
        print(", ".join(key))
        for tool in ("verdict", "Bencher", "asv 1.1", "asv 1.02"):
            print(f"    {tool.replace('verdict', 'onnxlab')}: {_verdicts(some, tool)}")

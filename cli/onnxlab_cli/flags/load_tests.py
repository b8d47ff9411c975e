"""The flags that ask for load tests."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from onnxlab_cli.flags.options import option


@dataclass(frozen=True)
class LoadFlags:
    streams: Annotated[
        list[str] | None, option("LIST", "Load: concurrent callers of one session, as in 1,2,4.")
    ] = None
    offline: Annotated[
        bool, typer.Option("--offline", help="Load: the throughput with all work at hand.")
    ] = False
    rate: Annotated[list[str] | None, option("LIST", "Load: Poisson arrivals a second.")] = None
    max_rate_p99: Annotated[
        str | None, option("MS", "Load: find the highest rate that keeps p99 within this.")
    ] = None
    changing_shapes: Annotated[
        bool, typer.Option("--changing-shapes", help="Load: other shapes in each call.")
    ] = False
    sustained: Annotated[
        str | None, option("SECONDS", "Load: a run with no pause, which shows throttling.")
    ] = None
    concurrency: Annotated[
        int | None, option("N", "Requests served at once at a rate, or sustained. Default: 1.")
    ] = None
    duration: Annotated[
        str | None,
        option("SECONDS", "Of each load test but the sustained one. Default: by --effort."),
    ] = None

    def keys(self) -> dict[str, Any]:
        load = {
            "streams": self.streams or None,
            "offline": self.offline or None,
            "rates": self.rate or None,
            "p99_ms": self.max_rate_p99,
            "changing_shapes": self.changing_shapes or None,
            "sustained_s": self.sustained,
            "concurrency": self.concurrency,
            "duration_s": self.duration,
        }
        return {"load": {key: value for key, value in load.items() if value is not None}}

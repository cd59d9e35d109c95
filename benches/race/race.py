"""Times spillring beside other engines, against its own limit or cores, or against its floor."""

import argparse
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, median

import plot
import table
from contestant import Contestant, Lap
from queries import QUERIES

FOLDER = Path("target/race")
PEERS = ["polars", "duckdb", "polars:256", "duckdb:256", "datafusion:256"]
LIMITS_MIB = [16, 32, 64, 256, 1024, 8192]
SCAN = "select id, ts, v, s from t"


def heat(query: str, contestants: list[Contestant], options: argparse.Namespace) -> list[Lap | None]:
    """Each contestant's median time and greatest peak. They take turns, and a failure is final."""
    ordered = query in QUERIES and QUERIES[query].ordered_input
    file = table.ensure(FOLDER, options.rows, ordered=ordered)
    laps: dict[Contestant, list[Lap]] = {contestant: [] for contestant in contestants}
    for _ in range(options.runs):
        for contestant in list(laps):
            if lap := contestant.lap(query, file, options.rows, options.patience):
                laps[contestant].append(lap)
            else:
                del laps[contestant]
    return [
        Lap(median(lap.seconds for lap in own), max(lap.peak_mib for lap in own)) if own else None
        for own in map(laps.get, contestants)
    ]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*cells: object) -> None:
    print_row(*cells)
    print_row(*["---"] * len(cells))


def show(laps: Sequence[Lap | None]) -> list[str]:
    return [f"{lap.seconds:.2f} / {lap.peak_mib}" if lap else "fails" for lap in laps]


def against_peers(options: argparse.Namespace) -> None:
    peers = [Contestant.parse(text) for text in options.peers]
    contestants = [Contestant("spillring", options.limit_mib), *peers]
    print(", ".join(sorted({f"{peer.engine} {version(peer.engine)}" for peer in peers})), end="\n\n")
    print_head("query", *contestants, "over the fastest")
    ratios = []
    for query in options.queries:
        ours, *theirs = heat(query, contestants, options)
        fastest = min((lap.seconds for lap in theirs if lap), default=None)
        if ours and fastest:
            ratios.append(ours.seconds / fastest)
        print_row(query, *show([ours, *theirs]), f"{ratios[-1]:.2f}" if ours and fastest else "")
    if ratios:
        print(f"\nGeometric mean of {len(ratios)} ratios: {geometric_mean(ratios):.2f}")


def against_limits(options: argparse.Namespace) -> None:
    contestants = [Contestant("spillring", limit) for limit in LIMITS_MIB]
    print_head("query", *(f"{limit} MiB" for limit in LIMITS_MIB))
    curves = {}
    for query in options.queries:
        laps = heat(query, contestants, options)
        print_row(query, *show(laps))
        if all(laps):
            curves[query] = [lap.seconds for lap in laps if lap]
    print_row("geometric mean", *(f"{geometric_mean(t):.2f}" for t in zip(*curves.values(), strict=True)))
    (FOLDER / "limits.svg").write_text(plot.draw(LIMITS_MIB, curves))
    print(f"\nThe plot is in {FOLDER / 'limits.svg'}")


def against_cores(options: argparse.Namespace) -> None:
    contestants = [Contestant("spillring", options.limit_mib, cores) for cores in (1, 2)]
    print_head("query", "one core", "two cores", "speed-up")
    ratios = []
    for query in options.queries:
        one, two = heat(query, contestants, options)
        if one and two:
            ratios.append(one.seconds / two.seconds)
        print_row(query, *show([one, two]), f"{ratios[-1]:.2f}" if one and two else "")
    if ratios:
        print(f"\nGeometric mean of {len(ratios)} ratios: {geometric_mean(ratios):.2f}")


def scan_alone(options: argparse.Namespace) -> None:
    print_head("query", "seconds / MiB")
    for sql in (SCAN, "select id, v, s from t", f"{SCAN} order by ts"):
        print_row(sql, *show(heat(sql, [Contestant("spillring", options.limit_mib)], options)))


def main() -> None:
    modes = {"peers": against_peers, "limits": against_limits, "cores": against_cores, "floors": scan_alone}
    parser = argparse.ArgumentParser(description=__doc__, epilog="Cells are seconds / peak MiB.")
    parser.add_argument("mode", choices=modes)
    parser.add_argument("--queries", nargs="+", choices=QUERIES, default=list(QUERIES), metavar="NAME")
    parser.add_argument("--peers", nargs="*", default=PEERS, metavar="ENGINE[:MIB]")
    parser.add_argument("--limit-mib", type=int, default=64, help="spillring's memory limit")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--patience", type=float, default=60, help="seconds after which a run has failed")
    options = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    modes[options.mode](options)


if __name__ == "__main__":
    main()

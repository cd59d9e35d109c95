"""Times spillring beside other engines, against its own limit or cores, or against its floor."""

import argparse
import sys
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean, median

import check
import plot
import table
import tpc
from contestant import Contestant, Lap
from job import Job
from queries import QUERIES, RELATIONAL, WINDOWS
from report import PAGE, Report, cells

FOLDER = Path("target/race")
SUITES = ["windows", "relational", "tpch", "tpcds"]
PEERS = ["polars", "polars-in-memory", "duckdb", "datafusion"]
LIMITS_MIB = [16, 32, 64, 256, 8192]
# A peer that takes this many times as long as the fastest peer runs only once.
OUTPACED = 1.5
SCAN = "select id, ts, v, s from t"


def jobs(options: argparse.Namespace) -> list[Job]:
    if options.mode.startswith("tpc"):
        every = tpc.jobs(options.data or tpc.ensure(FOLDER, options.mode, options.scale))
        return [job for job in every if job.name in (options.queries or [job.name])]
    names = options.queries or (RELATIONAL if options.mode == "relational" else WINDOWS)
    return [on_table(name, QUERIES[name].sql, QUERIES[name].table, options) for name in names]


def on_table(name: str, sql: str, kind: table.Kind, options: argparse.Namespace) -> Job:
    return Job(name, sql, {"t": str(table.ensure(FOLDER, options.rows, kind))})


def heat(job: Job, contestants: list[Contestant], options: argparse.Namespace) -> list[Lap | None]:
    """Each contestant's median time and greatest peak. They take turns, and a failure is final."""
    laps: dict[Contestant, list[Lap]] = {contestant: [] for contestant in contestants}
    running = contestants
    for _ in range(options.runs):
        for contestant in running:
            if lap := contestant.lap(job, FOLDER, options.patience):
                laps[contestant].append(lap)
            else:
                del laps[contestant]
        peers = {each: own[0].seconds for each, own in laps.items() if each.engine != "spillring"}
        running = [
            each for each in laps if each not in peers or peers[each] <= OUTPACED * min(peers.values())
        ]
    return [
        Lap(median(lap.seconds for lap in own), max(lap.peak_mib for lap in own), own[0].rows)
        if own
        else None
        for own in map(laps.get, contestants)
    ]


def against_peers(options: argparse.Namespace, report: Report) -> bool:
    """Returns whether spillring gave every result, and the right one."""
    is_tpc = options.mode.startswith("tpc")
    peers = [Contestant.parse(text) for text in options.peers or (["duckdb"] if is_tpc else PEERS)]
    # DuckDB's dialect gives some TPC queries other result types than DataFusion's.
    oracle = Contestant("datafusion" if is_tpc else "duckdb", 0)
    contestants = [Contestant("spillring", options.limit_mib), *peers]
    checked = {"none": [], "ours": contestants[:1], "all": contestants}[options.check]
    packages = sorted({peer.engine.partition("-")[0] for peer in peers})
    size = f"Scale {options.scale}" if is_tpc else f"{options.rows:,} rows"
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    whose = {"none": "No", "ours": "Only spillring's", "all": "All"}[options.check]
    runs = "one run" if options.runs == 1 else f"{options.runs} runs"
    report.say(f"{size}, {runs}, {versions}. {whose} results were checked.\n")
    report.head("query", *contestants, "over the fastest")
    ratios, faults = {}, []
    for job in jobs(options):
        laps = heat(job, contestants, options)
        shown = cells(laps)
        for at, contestant in enumerate(checked):
            if (lap := laps[at]) and not is_right(contestant, lap, oracle, job):
                laps[at], shown[at] = None, "wrong result"
        ours, fastest = laps[0], min((lap.seconds for lap in laps[1:] if lap), default=None)
        if not ours:
            faults.append(job.name)
        elif fastest:
            ratios[job.name] = ours.seconds / fastest
        report.row(job.name, *shown, f"{ratios[job.name]:.2f}" if job.name in ratios else "")
    if ratios:
        mean, worst = geometric_mean(ratios.values()), max(ratios, key=ratios.__getitem__)
        losses = sum(ratio > 1 for ratio in ratios.values())
        report.say(
            f"\nThe geometric mean of the last column is **{mean:.2f}**. spillring is slower on {losses} of"
        )
        report.say(f"these {len(ratios)} queries, and its worst ratio is {ratios[worst]:.2f} ({worst}).")
    if faults:
        report.say(f"It gives no right result for: {', '.join(faults)}.")
    return not faults


def is_right(contestant: Contestant, timed: Lap, oracle: Contestant, job: Job) -> bool:
    expected, found = check.expected(oracle, job, FOLDER), check.of_result(contestant, job, FOLDER)
    return timed.rows == expected.rows and found is not None and found.matches(expected)


def against_limits(options: argparse.Namespace, report: Report) -> bool:
    contestants = [Contestant("spillring", limit) for limit in LIMITS_MIB]
    report.head("query", *(f"{limit} MiB" for limit in LIMITS_MIB))
    curves, every = {}, jobs(options)
    for job in every:
        laps = heat(job, contestants, options)
        report.row(job.name, *cells(laps))
        if all(laps):
            curves[job.name] = [lap.seconds for lap in laps if lap]
    report.row("geometric mean", *(f"{geometric_mean(t):.2f}" for t in zip(*curves.values(), strict=True)))
    ((PAGE.parent if options.publish else FOLDER) / "limits.svg").write_text(plot.draw(LIMITS_MIB, curves))
    report.say("\n![Time against memory limit](limits.svg)")
    return len(curves) == len(every)


def against_cores(options: argparse.Namespace, report: Report) -> bool:
    contestants = [Contestant("spillring", options.limit_mib, cores) for cores in (1, 2)]
    report.head("query", "one core", "two cores", "speed-up")
    ratios, every = [], jobs(options)
    for job in every:
        one, two = heat(job, contestants, options)
        if one and two:
            ratios.append(one.seconds / two.seconds)
        report.row(job.name, *cells([one, two]), f"{ratios[-1]:.2f}" if one and two else "")
    if ratios:
        report.say(f"\nThe geometric mean of the last column is {geometric_mean(ratios):.2f}.")
    return len(ratios) == len(every)


def floors(options: argparse.Namespace, report: Report) -> bool:
    ours, laps = Contestant("spillring", options.limit_mib), []
    report.head("query", "table", ours)
    kinds: list[table.Kind] = ["shuffled", "skewed"]
    for kind in kinds:
        for sql in (SCAN, f"{SCAN} where k = 7", f"{SCAN} order by ts"):
            laps += heat(on_table(sql, sql, kind, options), [ours], options)
            report.row(f"`{sql}`", kind, *cells(laps[-1:]))
    return all(laps)


def main() -> None:
    modes = dict.fromkeys(SUITES, against_peers)
    modes |= {"limits": against_limits, "cores": against_cores, "floors": floors}
    parser = argparse.ArgumentParser(description=__doc__, epilog="Cells are seconds / peak MiB.")
    parser.add_argument("mode", choices=modes)
    parser.add_argument("--queries", nargs="+", metavar="NAME", help="only these")
    parser.add_argument("--peers", nargs="+", metavar="ENGINE[:MIB]", help=f"of {', '.join(PEERS)}")
    parser.add_argument("--check", choices=["none", "ours", "all"], default="ours", help="whose results")
    parser.add_argument("--limit-mib", type=int, default=64, help="spillring's memory limit")
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--scale", default="1", help="of a TPC benchmark")
    parser.add_argument("--data", type=Path, help="a folder that has a TPC benchmark's files already")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--patience", type=float, default=60, help="seconds after which a run has failed")
    parser.add_argument("--publish", action="store_true", help=f"write the table into {PAGE}")
    options = parser.parse_args()
    if not options.mode.startswith("tpc") and (unknown := set(options.queries or []) - set(QUERIES)):
        parser.error(f"there is no query {min(unknown)!r}: choose from {', '.join(QUERIES)}")
    FOLDER.mkdir(parents=True, exist_ok=True)
    report = Report()
    succeeded = modes[options.mode](options, report)
    if options.publish:
        report.publish(options.mode)
    sys.exit(not succeeded)


if __name__ == "__main__":
    main()

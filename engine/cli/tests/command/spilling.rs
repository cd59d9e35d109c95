//! The main job, a window over more data than memory, with its counters and its timeline.

use std::collections::BTreeMap;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;

use crate::sandbox::Sandbox;

pub const SMALL: &str = "-m 8MiB";

/// 60,000 rows of 500 bytes, out of order. Since `v` falls as `ts` rises, the maximum of a frame is
/// at its start.
pub const MOVING_MAX: &str = "
    select ts, s, max(-ts) over (order by ts rows 10 preceding) a
    from (select value * 7919 % 60000 ts, lpad(cast(value as varchar), 500, '.') s from range(60000))";

#[test]
fn a_window_spills_and_gives_the_right_rows_on_each_back_end() {
    for backend in ["auto", "threads"] {
        let sandbox = Sandbox::new();
        let flags = format!(
            "{SMALL} --io-backend {backend} --spill-dir spill -o out.parquet --stats s.json"
        );
        sandbox.sql(&flags, MOVING_MAX).ok();

        let rows = sandbox.parquet("out.parquet");
        let column = |index| {
            rows.column(index)
                .as_primitive::<Int64Type>()
                .values()
                .iter()
                .copied()
        };
        let got: BTreeMap<_, _> = column(0).zip(column(2)).collect();
        assert!(
            got.into_iter()
                .eq((0..60_000).map(|ts: i64| (ts, -(ts - 10).max(0))))
        );

        let stats = sandbox.json("s.json");
        let count = |pointer| {
            stats
                .pointer(pointer)
                .and_then(|value| value.as_u64())
                .expect(pointer)
        };
        assert_eq!(
            (count("/output_rows"), count("/memory/limit_bytes")),
            (60_000, 8 << 20)
        );
        assert!(count("/memory/peak_bytes") <= 8 << 20, "{stats}");
        assert!(
            count("/tiers/0/bytes_written") > 0 && count("/tiers/0/bytes_read") > 0,
            "{stats}"
        );
        assert!(count("/prefetch/hits") + count("/prefetch/late") + count("/prefetch/misses") > 0);
        assert!(backend == "auto" || stats["io"]["backend"] == backend);
        assert_eq!(sandbox.files(), ["out.parquet", "s.json"]);
    }
}

#[test]
fn flags_win_over_the_configuration_file() {
    let file = "\u{feff}[memory]\r\nlimit = \"64mb\"\r\n[[tier]]\r\nname = \"mine\"\r\npath = \"beside\"\r\n";
    let sandbox = Sandbox::with("etc/c.toml", file);
    let settings = |flags: &str| {
        sandbox
            .sql(
                &format!("--config etc/c.toml --stats s.json {flags}"),
                "select 1",
            )
            .ok();
        let stats = sandbox.json("s.json");
        format!(
            "{} {}",
            stats["memory"]["limit_bytes"], stats["tiers"][0]["name"]
        )
    };
    assert_eq!(settings(""), "64000000 \"mine\"");
    assert!(sandbox.path("etc/beside").is_dir());
    assert_eq!(
        settings("-m 16MiB --spill-dir elsewhere"),
        "16777216 \"ssd\""
    );
}

#[test]
fn the_trace_has_tracks_for_computation_writes_and_prefetches() {
    let sandbox = Sandbox::new();
    sandbox
        .sql(
            &format!("{SMALL} --format none --trace trace.json"),
            MOVING_MAX,
        )
        .ok();
    let trace = sandbox.json("trace.json");
    let events = trace["traceEvents"].as_array().unwrap();
    for group in ["computation", "spill writes", "prefetches"] {
        let named = events
            .iter()
            .find(|event| event["args"]["name"] == group)
            .expect(group);
        assert!(
            events
                .iter()
                .any(|event| event["ph"] == "X" && event["pid"] == named["pid"]),
            "no {group}"
        );
    }
    // A viewer drops spans that overlap on a track without nesting.
    let mut ends = BTreeMap::new();
    for span in events.iter().filter(|event| event["ph"] == "X") {
        let [track, start, duration] = ["tid", "ts", "dur"].map(|key| span[key].as_u64().unwrap());
        assert!(
            ends.insert(track, start + duration).unwrap_or(0) <= start,
            "{span}"
        );
    }
}

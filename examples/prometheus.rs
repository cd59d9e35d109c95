//! Serves a runtime's statistics to Prometheus, while two tenants keep it busy.
//!
//! Run `cargo run --release --example prometheus`, and scrape `http://127.0.0.1:9464/metrics`.
//! A real server would call [`render`] from the HTTP stack that it already has.

use std::{
    error::Error,
    fmt::{self, Write as _},
    io::{self, BufRead, BufReader, Write as _},
    net::{TcpListener, TcpStream},
    thread,
    time::Duration,
};

use spillring::{LatencyStats, PoolStats, RequestStats, Runtime, Share, Stats, Tenant};

const BUCKET_MICROS: [u64; 8] = [100, 250, 500, 1_000, 2_500, 10_000, 100_000, 1_000_000];

/// A page in Prometheus's text format.
#[derive(Default)]
struct Page(String);

impl Page {
    /// Writes a metric with one sample for each set of labels.
    fn family(
        &mut self,
        name: &str,
        kind: &str,
        samples: impl IntoIterator<Item = (String, f64)>,
    ) -> fmt::Result {
        writeln!(self.0, "# TYPE spillring_{name} {kind}")?;
        for (labels, value) in samples {
            writeln!(self.0, "spillring_{name}{{{labels}}} {value}")?;
        }
        Ok(())
    }

    fn histograms<'a>(
        &mut self,
        name: &str,
        series: impl Iterator<Item = (String, &'a LatencyStats)>,
    ) -> fmt::Result {
        writeln!(self.0, "# TYPE spillring_{name} histogram")?;
        for (labels, latency) in series {
            let mut sample = |suffix, more: &str, value: f64| {
                writeln!(
                    self.0,
                    "spillring_{name}_{suffix}{{{labels}{more}}} {value}"
                )
            };
            for bound in BUCKET_MICROS.map(Duration::from_micros) {
                let within = latency.histogram.count_within(bound);
                sample(
                    "bucket",
                    &format!(",le=\"{}\"", bound.as_secs_f64()),
                    within as f64,
                )?;
            }
            let count = latency.count as f64;
            sample("bucket", ",le=\"+Inf\"", count)?;
            sample("sum", "", latency.mean_seconds * count)?;
            sample("count", "", count)?;
        }
        Ok(())
    }
}

fn label(name: &str, value: &str) -> String {
    let escaped = value
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n");
    format!("{name}=\"{escaped}\"")
}

fn render(stats: &Stats) -> Result<String, fmt::Error> {
    let (mut page, memory) = (Page::default(), &stats.memory);
    for (name, value) in [
        ("limit_bytes", memory.limit_bytes),
        ("used_bytes", memory.used_bytes),
        ("queued_queries", memory.queued_queries),
    ] {
        page.family(name, "gauge", [(String::new(), value as f64)])?;
    }

    // Queries come and go, so their pools are summed by tenant, which keeps the series few.
    let mut pools: Vec<&PoolStats> = stats.pools.iter().collect();
    pools.sort_by_key(|pool| &pool.tenant);
    let by_tenant = |of: fn(&PoolStats) -> u64| {
        pools
            .chunk_by(|a, b| a.tenant == b.tenant)
            .map(move |pools| {
                let sum: u64 = pools.iter().map(|pool| of(pool)).sum();
                (label("tenant", &pools[0].tenant), sum as f64)
            })
    };
    page.family(
        "tenant_memory_bytes",
        "gauge",
        by_tenant(|pool| pool.used_bytes as u64),
    )?;
    page.family(
        "tenant_disk_bytes",
        "gauge",
        by_tenant(|pool| pool.disk_bytes),
    )?;

    let written = stats
        .tiers
        .iter()
        .map(|tier| (label("tier", &tier.name), tier.bytes_written as f64));
    page.family("tier_written_bytes_total", "counter", written)?;

    let by_class = |of: fn(&RequestStats) -> &LatencyStats| {
        stats.devices.iter().flat_map(move |device| {
            device.classes.iter().map(move |class| {
                let labels = [label("device", &device.name), label("class", &class.class)];
                (labels.join(","), of(class))
            })
        })
    };
    page.histograms("io_queued_seconds", by_class(|class| &class.queued))?;
    page.histograms("io_device_seconds", by_class(|class| &class.in_device))?;
    Ok(page.0)
}

/// Answers any request with the metrics.
fn answer(mut client: TcpStream, runtime: &Runtime) -> io::Result<()> {
    client.set_read_timeout(Some(Duration::from_secs(5)))?;
    for line in BufReader::new(&client).lines() {
        if line?.is_empty() {
            break;
        }
    }
    let page = render(&runtime.stats()).map_err(io::Error::other)?;
    let head = "HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\nConnection: close";
    write!(
        client,
        "{head}\r\nContent-Length: {}\r\n\r\n{page}",
        page.len()
    )
}

/// Writes three times the memory limit, and reads it back.
fn run_query(runtime: &Runtime) -> spillring::Result<()> {
    let [pool] = runtime.admit_blocking([Share::named("scan").at_least(256 << 10)])?;
    let allocate = |_| Ok(pool.allocate_blocking(256 << 10)?.unpin());
    let blocks = (0..3 * (runtime.limit_bytes() >> 18)).map(allocate);
    let blocks = blocks.collect::<spillring::Result<Vec<_>>>()?;
    blocks
        .iter()
        .try_for_each(|block| block.pin_blocking().map(drop))
}

fn main() -> Result<(), Box<dyn Error>> {
    let runtime = Runtime::builder().with_memory_limit(32 << 20).build()?;
    for tenant in [
        Tenant::named("dashboards").with_priority(4),
        Tenant::named("reports"),
    ] {
        let runtime = runtime.for_tenant(tenant);
        thread::spawn(move || {
            while run_query(&runtime)
                .inspect_err(|error| eprintln!("{error}"))
                .is_ok()
            {
                thread::sleep(Duration::from_secs(1));
            }
        });
    }
    let listener = TcpListener::bind("127.0.0.1:9464")?;
    println!("serving http://{}/metrics", listener.local_addr()?);
    for client in listener.incoming() {
        if let Err(error) = answer(client?, &runtime) {
            eprintln!("a scrape failed: {error}");
        }
    }
    Ok(())
}

#[test]
fn a_scrape_shows_each_tenant_and_the_latencies() {
    let runtime = Runtime::builder()
        .with_memory_limit(2 << 20)
        .build()
        .unwrap();
    run_query(&runtime).unwrap();
    let quoted = runtime.for_tenant(Tenant::named("a \"b\""));
    let [pool] = quoted.admit_blocking([Share::named("held")]).unwrap();
    let _held = pool.reserve_blocking(5000).unwrap();

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    client.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
    answer(listener.accept().unwrap().0, &runtime).unwrap();
    let page = io::read_to_string(client).unwrap();

    assert!(
        page.contains(r#"spillring_tenant_memory_bytes{tenant="a \"b\""} 5000"#),
        "{page}"
    );
    let writes = r#"spillring_io_device_seconds_count{device="ssd",class="spill_write"} "#;
    let count = page
        .lines()
        .find_map(|line| line.strip_prefix(writes))
        .unwrap();
    assert!(count.parse::<u64>().unwrap() >= 16);
}

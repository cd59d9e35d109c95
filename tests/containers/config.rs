use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use spillring::{
    Compression, CostModel, Error, IoBackend, Runtime, RuntimeBuilder, Tenant, Tier, TierKind,
    parse_size,
};
use spillring_io::Direction;

use crate::rig::seeded;

const PLAIN: &str =
    "# Café\n[memory]\nlimit = \"64MiB\"\n\n[[tier]]\nkind = \"hdd\"\npath = \"/mnt/é\"\n";

fn load(bytes: impl AsRef<[u8]>) -> Result<RuntimeBuilder, String> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("spill.toml");
    fs::write(&file, bytes).unwrap();
    RuntimeBuilder::from_config_file(&file).map_err(|error| {
        assert!(matches!(error, Error::Config(_)) && error.to_string().contains("spill.toml"));
        error.to_string()
    })
}

fn assert_same(read: &RuntimeBuilder, expected: &RuntimeBuilder) {
    assert_eq!(format!("{read:#?}"), format!("{expected:#?}"));
}

fn example(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("config")
        .join(name)
}

#[test]
fn every_example_file_is_understood() {
    let files: Vec<_> = fs::read_dir(example("")).unwrap().collect();
    assert!(files.len() >= 3);
    for file in files {
        RuntimeBuilder::from_config_file(file.unwrap().path()).unwrap();
    }
    let tiers = RuntimeBuilder::from_config_file(example("tiered.toml"))
        .unwrap()
        .tiers();
    let kinds: Vec<_> = tiers.iter().map(Tier::kind).collect();
    assert_eq!(kinds, [TierKind::Ssd, TierKind::Hdd]);
}

#[test]
fn every_key_reaches_its_setting() {
    let model = CostModel::new(400_000, 3_000_000_000)
        .with_iops(Direction::Write, 150_000)
        .with_bandwidth(Direction::Write, 1_800_000_000);
    let nvme = Tier::new("nvme", "/mnt/nvme0/spill")
        .with_folder("/mnt/nvme1/spill")
        .with_capacity(400_000_000_000)
        .with_cost_model(model)
        .with_latency_goal(Duration::from_micros(500))
        .with_depth(64);
    let archive = Tier::new("archive", "/mnt/archive/spill")
        .with_kind(TierKind::Hdd)
        .with_compression(Compression::Lz4)
        .with_bandwidth_cap(80_000_000)
        .with_iops_cap(60)
        .with_separate_queue(true);
    let expected = Runtime::builder()
        .with_memory_limit(8 << 30)
        .with_workers(4)
        .with_short_slices(true)
        .with_encryption(true)
        .with_zeroing(true)
        .with_tenant(
            Tenant::named("dashboards")
                .with_priority(8)
                .with_memory_cap(512 << 20),
        )
        .with_tenant(Tenant::named("default").with_spill_quota(100_000_000_000))
        .with_tier(nvme)
        .with_tier(archive);
    assert_same(
        &RuntimeBuilder::from_config_file(example("shared-server.toml")).unwrap(),
        &expected,
    );

    let text = "memory = { write_behind = false, prefetch = 'no', tiering = 0 }\n\
                io.backend = 'Threads'\n\
                tier = [{ path = '/a', direct_io = false }, { path = '/b' }]";
    let expected = Runtime::builder()
        .with_write_behind(false)
        .with_prefetch(false)
        .with_tiering(false)
        .with_io_backend(IoBackend::Threads)
        .with_tier(Tier::new("ssd", "/a").with_direct_io(false))
        .with_tier(Tier::new("ssd2", "/b"));
    assert_same(&load(text).unwrap(), &expected);
    assert_same(&load("").unwrap(), &Runtime::builder());
}

#[test]
fn a_file_means_the_same_however_it_was_saved_or_typed() {
    let tier = Tier::new("hdd", "/mnt/é").with_kind(TierKind::Hdd);
    let expected = Runtime::builder()
        .with_memory_limit(64 << 20)
        .with_tier(tier);
    let marked = format!("\u{feff}{}", PLAIN.replace('\n', "\r\n"));
    let mut forms: Vec<Vec<u8>> = vec![
        PLAIN.chars().map(|letter| letter as u8).collect(),
        PLAIN.replace('\n', "\r").into(),
        PLAIN.replace("64MiB", " 64 mib ").into(),
        PLAIN.replace("\"64MiB\"", "67_108_864").into(),
        PLAIN.replace("\"64MiB\"", "0x4000000").into(),
        PLAIN
            .replace("memory", "Memory")
            .replace("kind = \"hdd", "KIND = \"HDD")
            .into(),
        PLAIN
            .replace("[[tier]]", "[tier]")
            .replace("é\"", "é/\"")
            .into(),
    ];
    for text in [PLAIN, &marked] {
        forms.push(text.into());
        forms.push(text.encode_utf16().flat_map(u16::to_le_bytes).collect());
        forms.push(text.encode_utf16().flat_map(u16::to_be_bytes).collect());
    }
    for form in forms {
        assert_same(&load(form).unwrap(), &expected);
    }
}

#[test]
fn paths_start_from_the_file_the_home_folder_or_a_variable() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("spill.toml");
    fs::write(
        &file,
        "[[tier]]\npath = ['./near', '~/far', '${CARGO_MANIFEST_DIR}/x']",
    )
    .unwrap();
    let tiers = RuntimeBuilder::from_config_file(&file).unwrap().tiers();
    let home = env::home_dir().unwrap();
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR"));
    let expected = [
        folder.path().join("near"),
        home.join("far"),
        manifest.join("x"),
    ];
    assert_eq!(tiers[0].folders().collect::<Vec<_>>(), expected);

    fs::write(&file, "memory.limit = '8MiB'\n[[tier]]\npath = 'near'").unwrap();
    assert_eq!(
        Runtime::from_config_file(&file).unwrap().limit_bytes(),
        8 << 20
    );
    assert!(folder.path().join("near").is_dir());
}

#[test]
fn a_mistake_gets_its_line_and_how_to_fix_it() {
    let mistakes = [
        ("[memory]\r\nlimt = '1GB'", 2, "did you mean \"limit\"?"),
        ("\n[[tiers]]\npath = '/a'", 2, "did you mean \"tier\"?"),
        ("```toml\n[memory]\n```", 1, "Markdown fence"),
        ("memory_limit = '1GB'", 1, "\"limit\" under [memory]"),
        ("memory = '1GB'", 1, "write [memory]"),
        ("[memory]\ncolour = 1", 2, "expected one of: limit,"),
        ("[memory]\nlimit = 64MiB", 2, "limit = \"64MiB\""),
        ("[memory]\nlimit = “64MiB”", 2, "straight quotes"),
        ("[memory]\nlimit: 64MiB", 2, "key = \"value\""),
        ("[memory]\nlimit\u{a0}= 1", 2, "U+00A0"),
        ("[memory]\nlimit = '64 MiBB'", 2, "did you mean MiB?"),
        ("[memory]\nlimit = 64", 2, "add a unit"),
        ("[memory]\nlimit = -1", 2, "negative"),
        ("[memory]\nlimit = ['1GB']", 2, "found array"),
        ("[memory]\nlimit = '1G'\nLimit = '2G'", 3, "given twice"),
        ("[io]\nworkers = 1_000_000", 2, "at most 16"),
        ("[io]\nthreads = 4", 2, "did you mean \"workers\"?"),
        ("[[tenant]]\npriority = 2", 1, "missing field `name`"),
        ("[[tenant]]\nname = 'a'\npriority = 0", 3, "zero"),
        (
            "[[tenant]]\nname = 'a'\n[[tenant]]\nname = 'a'",
            4,
            "its own",
        ),
        (
            &"[[tier]]\npath = '/a'\n".repeat(20_000),
            514,
            "the limit is 256",
        ),
        ("[io]\nbackend = 'thread'", 2, "did you mean \"threads\"?"),
        ("\n\n[[tier]]\nname = 'a'", 3, "add path ="),
        (
            "[tier]\npath = '/a'\n[tier]\npath = '/b'",
            3,
            "double brackets",
        ),
        ("[[tier]]\ndir = '/a'", 2, "did you mean \"path\"?"),
        ("[[tier]]\npath = [\n'/a',\n'']", 4, "empty"),
        (
            "[[tier]]\npath = '$SPILLRING_UNSET/a'",
            2,
            "SPILLRING_UNSET is not set",
        ),
        ("[[tier]]\npath = '/a'\ncapacity = '50%'", 3, "give a size"),
        ("[[tier]]\npath = '/a'\ncapacity = 100", 3, "add a unit"),
        ("[[tier]]\npath = '/a'\nlatency_goal = 5", 3, "ms"),
        ("[[tier]]\npath = '/a'\ndepth = 999", 3, "at most 64"),
        (
            "[[tier]]\npath = '/a'\n[[tier]]\npath = '/b'\nname = 'ssd'",
            5,
            "its own",
        ),
    ];
    for (text, line, fix) in mistakes {
        let message = load(text).unwrap_err();
        let is_helpful = message.contains(&format!("line {line}:")) && message.contains(fix);
        assert!(is_helpful, "{text:?} gave: {message}");
    }
}

#[test]
fn what_is_no_configuration_file_is_refused_by_name() {
    assert!(
        load(b"PAR1\x15\x00\xff\x00")
            .unwrap_err()
            .contains("not text")
    );
    assert!(
        load(vec![b'#'; 2 << 20])
            .unwrap_err()
            .contains("larger than 1 MiB")
    );
    assert!(
        load(format!("a = {}", "[".repeat(100_000)))
            .unwrap_err()
            .len()
            < 400
    );
    for path in [example("absent.toml"), example("")] {
        let message = Runtime::from_config_file(&path).unwrap_err().to_string();
        assert!(message.contains(path.to_str().unwrap()), "{message}");
    }
}

#[test]
fn a_damaged_file_is_read_or_refused_with_a_reason() {
    let (mut rng, intact) = (seeded(), fs::read(example("shared-server.toml")).unwrap());
    let refused = (0..500).filter(|_| {
        let mut bytes = intact.clone();
        (0..3).for_each(|_| bytes[rng.usize(..intact.len())] = rng.u8(..));
        load(bytes).is_err()
    });
    assert!((100..500).contains(&refused.count()));
}

#[test]
fn sizes_are_read_as_people_write_them() {
    for (text, bytes) in [
        ("4096", 4096),
        ("64mb", 64_000_000),
        ("64 MiB", 64 << 20),
        ("64\u{a0}Mi", 64 << 20),
        ("512m", 512 << 20),
        ("1.5GB", 1_500_000_000),
        (".5 TiB", 1 << 39),
        ("1_000 bytes", 1000),
    ] {
        assert_eq!(parse_size(text).unwrap(), bytes, "{text}");
    }
    for text in [
        "", "MiB", "1,5GB", "1.2.3MB", "0.5", "101%", "-1", "64 é", "99999PiB", "nan",
    ] {
        let message = parse_size(text).unwrap_err().to_string();
        assert!(
            message.starts_with(&format!("{text:?} is not a size: ")),
            "{message}"
        );
    }
    let half = parse_size("50 %").unwrap();
    assert!(half.abs_diff(Runtime::builder().limit_bytes() as u64) <= 1);
    assert!(parse_size("100%").unwrap().abs_diff(2 * half) <= 1);
}

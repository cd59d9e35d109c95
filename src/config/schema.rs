//! The sections and keys of the file, and the setting that each stands for.

use std::path::{Path, PathBuf};

use spillring_io::{CostModel, Direction};
use toml::de::DeTable;

use super::folder;
use super::suggest::{advice, same_word};
use super::table::{Field, Parsed, Problem, Section, Table};
use crate::{Compression, IoBackend, RuntimeBuilder, Tier, TierKind};

const FILE: Section = Section {
    title: "the file",
    keys: &["memory", "io", "tier"],
};
const MEMORY: Section = Section {
    title: "[memory]",
    keys: &["limit", "write_behind", "prefetch", "tiering"],
};
const IO: Section = Section {
    title: "[io]",
    keys: &["backend"],
};
const TIER: Section = Section {
    title: "[[tier]]",
    keys: &[
        "path",
        "name",
        "kind",
        "capacity",
        "compression",
        "direct_io",
        "read_bandwidth",
        "write_bandwidth",
        "read_iops",
        "write_iops",
        "latency_goal",
        "depth",
        "bandwidth_cap",
        "iops_cap",
        "separate_queue",
    ],
};

/// What people call a key when they have not looked it up.
const SYNONYMS: [(&str, &str); 8] = [
    ("memory_limit", "limit"),
    ("io_backend", "backend"),
    ("spill_dir", "path"),
    ("dir", "path"),
    ("directory", "path"),
    ("folder", "path"),
    ("type", "kind"),
    ("codec", "compression"),
];

const BACKENDS: [(&str, IoBackend); 5] = [
    ("auto", IoBackend::Auto),
    ("uring", IoBackend::Uring),
    ("io_uring", IoBackend::Uring),
    ("tokio-uring", IoBackend::TokioUring),
    ("threads", IoBackend::Threads),
];
const KINDS: [(&str, TierKind); 3] = [
    ("ssd", TierKind::Ssd),
    ("nvme", TierKind::Ssd),
    ("hdd", TierKind::Hdd),
];
const COMPRESSIONS: [(&str, Compression); 4] = [
    ("auto", Compression::Auto),
    ("none", Compression::None),
    ("lz4", Compression::Lz4),
    ("zstd", Compression::Zstd),
];

/// The settings in `document`. Relative paths start from `beside`.
pub(super) fn read(document: &DeTable<'_>, beside: &Path) -> Parsed<RuntimeBuilder> {
    let file = Table::new(document, 0, &FILE)?;
    let mut builder = RuntimeBuilder::default();
    if let Some(memory) = file.read("memory", |field| field.table(&MEMORY))? {
        builder = memory
            .applied_to(builder)
            .set(
                "limit",
                Field::memory_size,
                RuntimeBuilder::with_memory_limit,
            )?
            .set(
                "write_behind",
                Field::flag,
                RuntimeBuilder::with_write_behind,
            )?
            .set("prefetch", Field::flag, RuntimeBuilder::with_prefetch)?
            .set("tiering", Field::flag, RuntimeBuilder::with_tiering)?
            .target;
    }
    if let Some(io) = file.read("io", |field| field.table(&IO))? {
        let backend = io.read("backend", |field| field.choice(&BACKENDS))?;
        builder = builder.with_io_backend(backend.unwrap_or_default());
    }
    let mut tiers = Vec::new();
    for field in file.get("tier").map(Field::items).unwrap_or_default() {
        tiers.push(tier(&field.table(&TIER)?, beside, &tiers)?);
    }
    Ok(tiers.into_iter().fold(builder, RuntimeBuilder::with_tier))
}

fn tier(table: &Table<'_>, beside: &Path, hotter: &[Tier]) -> Parsed<Tier> {
    let kind = table.read("kind", |field| field.choice(&KINDS))?;
    let kind = kind.unwrap_or(TierKind::Ssd);
    let mut folders = folders(table, beside)?.into_iter();
    let first = folders.next().ok_or_else(|| Problem {
        offset: table.offset,
        message: "this tier has no folder: add path = \"/some/folder\"".into(),
    })?;
    let tier = Tier::new(name(table, kind, hotter)?, first).with_kind(kind);
    let mut tier = folders.fold(tier, Tier::with_folder);
    let model = cost_model(table, kind)?;
    if model != kind.cost_model() {
        tier = tier.with_cost_model(model);
    }
    let compression = |field: Field<'_>| field.choice(&COMPRESSIONS);
    let settings = table
        .applied_to(tier)
        .set("capacity", Field::size, Tier::with_capacity)?
        .set("compression", compression, Tier::with_compression)?
        .set("direct_io", Field::flag, Tier::with_direct_io)?
        .set("latency_goal", Field::duration, Tier::with_latency_goal)?
        .set("depth", depth, Tier::with_depth)?
        .set("bandwidth_cap", Field::rate, Tier::with_bandwidth_cap)?
        .set("iops_cap", Field::count, Tier::with_iops_cap)?
        .set("separate_queue", Field::flag, Tier::with_separate_queue)?;
    Ok(settings.target)
}

fn folders(table: &Table<'_>, beside: &Path) -> Parsed<Vec<PathBuf>> {
    let resolve = |field: Field<'_>| {
        folder::resolve(&field.text()?, beside).map_err(|reason| field.problem(reason))
    };
    let fields = table.get("path").map(Field::items).unwrap_or_default();
    fields.into_iter().map(resolve).collect()
}

/// A tier without a name is called after its kind: `ssd`, or `ssd2` if that is taken.
fn name(table: &Table<'_>, kind: TierKind, hotter: &[Tier]) -> Parsed<String> {
    let is_taken = |name: &str| hotter.iter().any(|tier| tier.name() == name);
    if let Some(field) = table.get("name") {
        let name = field.text()?.trim().to_owned();
        if is_taken(&name) {
            return Err(field.problem("an earlier tier has this name; give each its own"));
        }
        return Ok(name);
    }
    let stem = if kind == TierKind::Hdd { "hdd" } else { "ssd" };
    let (mut name, mut number) = (stem.to_owned(), 1);
    while is_taken(&name) {
        number += 1;
        name = format!("{stem}{number}");
    }
    Ok(name)
}

fn cost_model(table: &Table<'_>, kind: TierKind) -> Parsed<CostModel> {
    let mut model = table.applied_to(kind.cost_model());
    for (direction, bandwidth, iops) in [
        (Direction::Read, "read_bandwidth", "read_iops"),
        (Direction::Write, "write_bandwidth", "write_iops"),
    ] {
        model = model
            .set(bandwidth, Field::rate, |model, n| {
                model.with_bandwidth(direction, n)
            })?
            .set(iops, Field::count, |model, n| model.with_iops(direction, n))?;
    }
    Ok(model.target)
}

fn depth(field: Field<'_>) -> Parsed<usize> {
    match field.count()? {
        requests @ ..=64 => Ok(requests as usize),
        _ => Err(field.problem("it can be at most 64")),
    }
}

/// What to say of a key that `section` does not have: where it belongs, or what it resembles.
pub(super) fn advice_on_key(typed: &str, section: &Section) -> String {
    let synonym = SYNONYMS.iter().find(|(word, _)| same_word(typed, word));
    let meant = synonym.map_or(typed, |(_, key)| key);
    let home = [MEMORY, IO, TIER].into_iter().find_map(|home| {
        let key = home.keys.iter().find(|key| same_word(meant, key))?;
        Some((key, home.title))
    });
    match home {
        Some((key, title)) if title == section.title => format!("did you mean \"{key}\"?"),
        Some((key, title)) => format!("did you mean \"{key}\" under {title}?"),
        None => advice(typed, section.keys),
    }
}

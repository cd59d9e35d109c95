//! The sections and keys of the file, and the setting that each stands for.

use std::path::Path;

use serde::Deserialize;
use spillring_io::{DeviceKind, Direction};
use toml::Spanned;

use super::{
    folder,
    syntax::Problem,
    value::{
        BackendChoice, CompressionChoice, Count, KindChoice, MemorySize, Rate, Size, Switch, Text,
        Time,
    },
};
use crate::{
    budget::Tenant,
    runtime::RuntimeBuilder,
    sync::MAX_WORKERS,
    tier::{MAX_FOLDERS, Tier},
};

/// The keys that hold a list, for which a single value may stand.
pub(super) const LIST_KEYS: [&str; 3] = ["tier", "tenant", "path"];

/// Calls a builder's method for each value that the file gives.
macro_rules! set {
    ($builder:ident: $($method:ident($value:expr $(, $first:expr)?)),* $(,)?) => {
        $(if let Some(value) = $value {
            $builder = $builder.$method($($first,)? value.0 as _);
        })*
    };
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    memory: MemorySection,
    io: IoSection,
    tier: Vec<Spanned<TierSection>>,
    tenant: Vec<TenantSection>,
}

#[derive(Default, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a section: write [memory], and the keys below it"
)]
struct MemorySection {
    limit: Option<MemorySize>,
    write_behind: Option<Switch>,
    prefetch: Option<Switch>,
    tiering: Option<Switch>,
    zeroing: Option<Switch>,
}

#[derive(Default, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a section: write [io], and the keys below it"
)]
struct IoSection {
    backend: Option<BackendChoice>,
    encryption: Option<Switch>,
    workers: Option<Count<{ MAX_WORKERS as u64 }>>,
    short_slices: Option<Switch>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a section: write [[tier]], and the keys below it"
)]
struct TierSection {
    #[serde(default)]
    path: Vec<Spanned<String>>,
    name: Option<Spanned<Text>>,
    kind: Option<KindChoice>,
    capacity: Option<Size>,
    compression: Option<CompressionChoice>,
    direct_io: Option<Switch>,
    read_bandwidth: Option<Rate>,
    write_bandwidth: Option<Rate>,
    read_iops: Option<Count<{ u64::MAX }>>,
    write_iops: Option<Count<{ u64::MAX }>>,
    latency_goal: Option<Time>,
    depth: Option<Count<64>>,
    bandwidth_cap: Option<Rate>,
    iops_cap: Option<Count<{ u64::MAX }>>,
    separate_queue: Option<Switch>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a section: write [[tenant]], and the keys below it"
)]
struct TenantSection {
    name: Spanned<Text>,
    priority: Option<Count<{ Tenant::HIGHEST_PRIORITY as u64 }>>,
    memory_cap: Option<MemorySize>,
    spill_quota: Option<Size>,
}

impl File {
    /// Relative paths start from `beside`.
    pub(super) fn into_builder(self, beside: &Path) -> Result<RuntimeBuilder, Problem> {
        let (memory, io, mut builder) = (self.memory, self.io, RuntimeBuilder::default());
        set!(builder:
            with_memory_limit(memory.limit),
            with_write_behind(memory.write_behind),
            with_prefetch(memory.prefetch),
            with_tiering(memory.tiering),
            with_zeroing(memory.zeroing),
            with_io_backend(io.backend),
            with_encryption(io.encryption),
            with_workers(io.workers),
            with_short_slices(io.short_slices),
        );
        let mut paths = self.tier.iter().flat_map(|tier| &tier.get_ref().path);
        if let Some(excess) = paths.nth(MAX_FOLDERS) {
            let reason =
                format!("there are too many tiers or folders: the limit is {MAX_FOLDERS} folders");
            return Err(Problem::at(excess, reason));
        }
        let mut tiers = Vec::new();
        for section in self.tier {
            let no_folder = Problem::at(
                &section,
                "this tier has no folder: add path = \"/some/folder\"",
            );
            tiers.push(
                section
                    .into_inner()
                    .into_tier(beside, &tiers)?
                    .ok_or(no_folder)?,
            );
        }
        for section in self.tenant {
            let name = &section.name.get_ref().0;
            if builder.has_tenant(name) {
                return Err(Problem::at(
                    &section.name,
                    "an earlier tenant has this name; give each its own",
                ));
            }
            let mut tenant = Tenant::named(name);
            set!(tenant:
                with_priority(section.priority),
                with_memory_cap(section.memory_cap),
                with_spill_quota(section.spill_quota),
            );
            builder = builder.with_tenant(tenant);
        }
        Ok(tiers.into_iter().fold(builder, RuntimeBuilder::with_tier))
    }
}

impl TierSection {
    /// `None` if it names no folder.
    fn into_tier(self, beside: &Path, hotter: &[Tier]) -> Result<Option<Tier>, Problem> {
        let kind = self.kind.as_ref().map_or(DeviceKind::Ssd, |kind| kind.0);
        let mut folders = self.path.iter().map(|path| {
            folder::resolve(path.get_ref(), beside).map_err(|reason| Problem::at(path, reason))
        });
        let Some(first) = folders.next() else {
            return Ok(None);
        };
        let mut tier = Tier::new(self.name(kind, hotter)?, first?).with_kind(kind);
        for folder in folders {
            tier = tier.with_folder(folder?);
        }
        let mut model = kind.cost_model();
        set!(model:
            with_bandwidth(self.read_bandwidth, Direction::Read),
            with_bandwidth(self.write_bandwidth, Direction::Write),
            with_iops(self.read_iops, Direction::Read),
            with_iops(self.write_iops, Direction::Write),
        );
        if model != kind.cost_model() {
            tier = tier.with_cost_model(model);
        }
        set!(tier:
            with_capacity(self.capacity),
            with_compression(self.compression),
            with_direct_io(self.direct_io),
            with_latency_goal(self.latency_goal),
            with_depth(self.depth),
            with_bandwidth_cap(self.bandwidth_cap),
            with_iops_cap(self.iops_cap),
            with_separate_queue(self.separate_queue),
        );
        Ok(Some(tier))
    }

    /// A tier without a name is called after its kind: `ssd`, or `ssd2` if that is taken.
    fn name(&self, kind: DeviceKind, hotter: &[Tier]) -> Result<String, Problem> {
        let is_taken = |name: &str| hotter.iter().any(|tier| tier.name() == name);
        if let Some(name) = &self.name {
            if is_taken(&name.get_ref().0) {
                return Err(Problem::at(
                    name,
                    "an earlier tier has this name; give each its own",
                ));
            }
            return Ok(name.get_ref().0.clone());
        }
        let stem = if kind == DeviceKind::Hdd {
            "hdd"
        } else {
            "ssd"
        };
        let (mut name, mut number) = (stem.to_owned(), 1);
        while is_taken(&name) {
            number += 1;
            name = format!("{stem}{number}");
        }
        Ok(name)
    }
}

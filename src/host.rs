//! How much memory this process may use.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// The lowest of the host's memory, the limits of this process's cgroups, and its address space.
pub(crate) fn available_memory() -> u64 {
    let info = rustix::system::sysinfo();
    let host = u64::from(info.mem_unit).saturating_mul(info.totalram as _);
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let cgroup = cgroup_limit(&membership, Path::new("/sys/fs/cgroup"));
    let limits = [cgroup, getrlimit(Resource::As).current];
    limits.into_iter().flatten().fold(host, u64::min)
}

/// The files that hold a cgroup's limits, each with the text that comes before the number.
///
/// Past `memory.high` a group is not killed, but is throttled almost to a halt.
const V2_LIMITS: [(&str, &str); 2] = [("memory.max", ""), ("memory.high", "")];
/// `memory.stat` covers the ancestors that a container cannot see.
const V1_LIMITS: [(&str, &str); 2] = [
    ("memory.limit_in_bytes", ""),
    ("memory.stat", "hierarchical_memory_limit "),
];

/// A container often sees its own group mounted at `root`, under a path that names the host's
/// view of it. Walking all the way up covers that too.
fn cgroup_limit(membership: &str, root: &Path) -> Option<u64> {
    let of_hierarchy = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, files) = match controllers {
            "" => (root.to_owned(), V2_LIMITS),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join("memory"), V1_LIMITS)
            }
            _ => return None,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        let limits_of =
            |group| files.map(|(file, key)| read_number(&mount.join(group).join(file), key));
        groups.flat_map(limits_of).flatten().min()
    };
    membership.lines().filter_map(of_hierarchy).min()
}

fn read_number(file: &Path, key: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines()
        .find_map(|line| line.strip_prefix(key))?
        .parse()
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_on_the_way_up_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("pod/app/memory.max", "max\n"),
            ("pod/memory.max", "3000\n"),
            ("memory.max", "5000\n"),
            ("throttled/memory.high", "2000\n"),
            (
                "memory/nested/memory.stat",
                "rss 9\nhierarchical_memory_limit 600\n",
            ),
            ("memory/memory.limit_in_bytes", "700\n"),
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, limit).unwrap();
        }
        let limit = |membership| cgroup_limit(membership, root.path());
        assert_eq!(limit("0::/pod/app\n"), Some(3000));
        assert_eq!(limit("0::/\n"), Some(5000));
        assert_eq!(limit("5:cpu:/a\n4:memory:/docker/abc\n"), Some(700));
        assert_eq!(limit("0::/throttled\n"), Some(2000));
        assert_eq!(limit("4:memory:/nested\n"), Some(600));
        assert_eq!(limit("5:cpu:/a\n"), None);
    }
}

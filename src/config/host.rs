//! How much memory this process may use.

use std::fs;
use std::path::Path;

/// The host's memory, or the lowest limit of this process's cgroup and its ancestors.
pub(crate) fn available_memory() -> u64 {
    let info = rustix::system::sysinfo();
    let host = u64::from(info.mem_unit).saturating_mul(info.totalram as _);
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(&membership, Path::new("/sys/fs/cgroup")).map_or(host, |limit| limit.min(host))
}

/// A container often sees its own group mounted at `root`, under a path that names the host's
/// view of it. Walking all the way up covers that too.
fn cgroup_limit(membership: &str, root: &Path) -> Option<u64> {
    let files = membership.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        Some(groups.map(move |group| mount.join(group).join(file)))
    });
    files
        .flatten()
        .filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok())
        .min()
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
        assert_eq!(limit("5:cpu:/a\n"), None);
    }
}

//! What the machine and the environment allow this process.

use std::fs;
use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{bail, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::config::{Config, KernelFeatures};
use crate::runtime::Features;
use crate::shard::Resources;

pub fn resources(config: &Config) -> Resources {
    // This heeds the affinity mask, the cpuset and the CPU quota.
    let usable = || std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    let descriptors = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok());
    Resources {
        shards: config.shards.map_or_else(usable, NonZeroUsize::get),
        descriptors: descriptors.unwrap_or(usize::MAX),
        memory_bytes: memory_bytes(),
    }
}

/// Raises the soft limits as far as they go, and has the kernel make room for descriptors. Call it
/// before there are threads: from then on each doubling of the kernel's table waits for an RCU grace
/// period, which would stall a shard for milliseconds in the midst of a surge.
pub fn claim_resources() {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let maximum = getrlimit(resource).maximum;
        // If this is refused, the checks on what we have say what to do.
        let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    }
    let count = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(MOST_RESERVED);
    // The table keeps its size when the copy is closed. Failing leaves it to grow as needed.
    let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), count as i32 - 1);
}

pub fn check_descriptors(resources: Resources, addresses: usize) -> anyhow::Result<()> {
    let limit = resources.descriptors;
    let needed = SPARE_DESCRIPTORS + resources.shards * (DESCRIPTORS_PER_SHARD + addresses);
    ensure!(
        limit >= needed,
        "the limit of {limit} open files is too low: {needed} is the least for this configuration, \
         and each connection takes up to two more\n\
         Raise it with `ulimit -n`, systemd's LimitNOFILE= or Docker's --ulimit nofile=."
    );
    Ok(())
}

/// Shards are pinned only when they take all the cores alike. With fewer, as under a CPU quota,
/// every instance on a machine would crowd onto its first cores; `taskset` chooses some.
pub fn cores_to_pin(shards: usize) -> Vec<usize> {
    let cores = core_affinity::get_core_ids().filter(|cores| shards.is_multiple_of(cores.len()));
    cores.into_iter().flatten().map(|core| core.id).collect()
}

pub fn features(config: &Config) -> anyhow::Result<Features> {
    let asked = std::env::var(FEATURES_VARIABLE).unwrap_or_default();
    Ok(match (asked.as_str(), config.runtime.kernel_features) {
        ("5.8", _) | ("", KernelFeatures::Linux5_8) => Features::Linux58,
        ("best", _) | ("", KernelFeatures::Best) => Features::Best,
        _ => bail!("{FEATURES_VARIABLE} is {asked:?}; the choices are `best` and `5.8`"),
    })
}

pub fn resident_bytes() -> Option<u64> {
    let pages: u64 =
        fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

fn memory_bytes() -> u64 {
    let machine = rustix::system::sysinfo();
    let installed = (machine.totalram as u64).saturating_mul(machine.mem_unit.into());
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_memory(&membership, Path::new("/sys/fs/cgroup")).unwrap_or(u64::MAX).min(installed)
}

/// The lowest limit on this process's control group or any above it, in either version.
fn cgroup_memory(membership: &str, root: &Path) -> Option<u64> {
    let groups =
        membership.lines().filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
            ("", group) => Some((root.to_owned(), group, "memory.max")),
            ("memory", group) => Some((root.join("memory"), group, "memory.limit_in_bytes")),
            _ => None,
        });
    let files = groups.flat_map(|(root, group, file)| {
        Path::new(group).ancestors().map(move |group| root.join(group).join(file))
    });
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

/// A mebibyte of the kernel's memory.
const MOST_RESERVED: u64 = 128 << 10;
const FEATURES_VARIABLE: &str = "SHARDGATE_KERNEL_FEATURES";
const DESCRIPTORS_PER_SHARD: usize = 24;
/// For control, its files and the admin server's clients.
const SPARE_DESCRIPTORS: usize = 32;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_memory_limit_is_the_lowest_up_the_hierarchy() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("pod/container")).unwrap();
        fs::write(root.path().join("pod/container/memory.max"), "max\n").unwrap();
        assert_eq!(cgroup_memory("0::/pod/container\n", root.path()), None);
        fs::write(root.path().join("pod/memory.max"), "4096\n").unwrap();
        assert_eq!(cgroup_memory("3:cpu:/x\n0::/pod/container\n", root.path()), Some(4096));
    }
}

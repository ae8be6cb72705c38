//! The machine's processes, from `/proc`.

use std::collections::HashMap;
use std::fs;

pub(super) struct ProcessTable {
    children: HashMap<u32, Vec<u32>>,
    ticks: HashMap<u32, u64>,
}

impl ProcessTable {
    pub(super) fn read() -> Self {
        let mut table = Self { children: HashMap::new(), ticks: HashMap::new() };
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()) else {
                continue;
            };
            let stat = fs::read(entry.path().join("stat")).unwrap_or_default();
            if let Some((parent, ticks)) = parse(&String::from_utf8_lossy(&stat)) {
                table.children.entry(parent).or_default().push(pid);
                table.ticks.insert(pid, ticks);
            }
        }
        table
    }

    pub(super) fn descendants(&self, root: u32) -> Vec<u32> {
        let (mut found, mut next) = (vec![root], 0);
        // The table is no snapshot, so reused ids could form a circle.
        while next < found.len() && found.len() <= self.ticks.len() {
            found.extend(self.children.get(&found[next]).into_iter().flatten());
            next += 1;
        }
        found.split_off(1)
    }

    /// The CPU time used so far by a process and all below it, those that have ended too.
    pub(super) fn cpu_seconds(&self, root: u32) -> Option<f64> {
        let below: u64 = self.descendants(root).iter().filter_map(|pid| self.ticks.get(pid)).sum();
        Some(
            (self.ticks.get(&root)? + below) as f64
                / rustix::param::clock_ticks_per_second() as f64,
        )
    }
}

/// The parent, and the user and system time of the process and its reaped children.
fn parse(stat: &str) -> Option<(u32, u64)> {
    // The name before this may hold anything.
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let ticks =
        fields.get(11..15)?.iter().map(|field| field.parse::<u64>().ok()).sum::<Option<_>>()?;
    Some((fields[1].parse().ok()?, ticks))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_pose_as_fields() {
        let stat = "7 (a) R 1 (b) S 42 7 7 0 -1 4194304 90 0 0 0 100 20 3 4 20 0 1 0";
        assert_eq!(super::parse(stat), Some((42, 127)));
    }
}

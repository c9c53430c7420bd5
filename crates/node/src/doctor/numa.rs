//! Whether the workers are near their NICs.

use std::fs;
use std::path::Path;

use super::{Level, Report};

/// `sys` is where sysfs is mounted.
pub(super) fn judge(sys: &Path, port: &str, cpus: &[usize], report: &mut Report) {
    let read = |path: String| Some(fs::read_to_string(sys.join(path)).ok()?.trim().to_owned());
    // It is -1 on a machine with one node, and missing for a virtual interface.
    let Some(node) = read(format!("class/net/{port}/device/numa_node")).and_then(|it| it.parse::<u32>().ok())
    else {
        return;
    };
    let is_near = |cpu: &usize| sys.join(format!("devices/system/node/node{node}/cpu{cpu}")).exists();
    let text = match cpus.iter().find(|cpu| !is_near(cpu)) {
        Some(cpu) => format!("it is on NUMA node {node}, and the worker on CPU {cpu} is not"),
        None if cpus.is_empty()
            && read("devices/system/node/online".into()).is_some_and(|all| all != "0") =>
        {
            format!("it is on NUMA node {node}, and the workers may run on any")
        }
        None => return,
    };
    let near = read(format!("devices/system/node/node{node}/cpulist")).unwrap_or_default();
    report.add(Level::Warning, port, text, format!("choose `network.cpus` among {near}"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_on_another_node_than_its_nic_is_named() {
        let sys = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("class/net/eth0/device/numa_node", "1\n"),
            ("class/net/eth1/device/numa_node", "-1\n"),
            ("devices/system/node/online", "0-1\n"),
            ("devices/system/node/node1/cpulist", "4-5\n"),
            ("devices/system/node/node1/cpu4/online", ""),
        ] {
            fs::create_dir_all(sys.path().join(path).parent().unwrap()).unwrap();
            fs::write(sys.path().join(path), text).unwrap();
        }
        let said = |port, cpus: &[usize]| {
            let mut report = Report::default();
            judge(sys.path(), port, cpus, &mut report);
            report.findings.into_iter().map(|it| it.text + "; " + &it.fix.unwrap()).collect::<String>()
        };
        assert!(
            said("eth0", &[4, 2]).ends_with("the worker on CPU 2 is not; choose `network.cpus` among 4-5")
        );
        assert!(said("eth0", &[]).contains("may run on any"));
        assert_eq!([said("eth0", &[4]), said("eth1", &[2]), said("veth0", &[])], ["", "", ""]);
    }
}

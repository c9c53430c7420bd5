//! The kernel's features, and the privileges of whoever asks.

use rustix::thread::CapabilitySet;
use weir_io::ports::Mode;

use super::{Level, Report, read};
use crate::service::{kernel_version, names};

const OLDEST_KERNEL: (u32, u32) = (5, 11);
const FOR_ANY_MODE: CapabilitySet = CapabilitySet::NET_ADMIN.union(CapabilitySet::NET_RAW);
const FOR_XDP: CapabilitySet = CapabilitySet::BPF.union(CapabilitySet::PERFMON);

/// `None` is what the kernel does not show here.
pub(super) struct Machine {
    kernel: Option<(u32, u32)>,
    has_xdp_sockets: bool,
    has_jit: Option<bool>,
    has_huge_pages: bool,
    /// The hard limit, to which the daemon raises its own. `None` is no limit.
    lockable_bytes: Option<u64>,
    held: CapabilitySet,
    /// What a process here could hold at best.
    within_reach: CapabilitySet,
    in_user_namespace: bool,
}

impl Machine {
    pub(super) fn read() -> Self {
        let field = |file: &str, label: &str, column| {
            let text = read(file)?;
            text.lines()
                .find_map(|line| Some(line.strip_prefix(label)?.split_whitespace().nth(column)?.to_owned()))
        };
        let set = |label| {
            let bits =
                field("/proc/self/status", label, 0).and_then(|bits| u64::from_str_radix(&bits, 16).ok());
            CapabilitySet::from_bits_retain(bits.unwrap_or(0))
        };
        let huge_pages = read("/sys/kernel/mm/transparent_hugepage/enabled");
        let every_user = u32::MAX.to_string();
        Self {
            kernel: kernel_version(),
            has_xdp_sockets: field("/proc/net/protocols", "XDP ", 0).is_some(),
            has_jit: read("/proc/sys/net/core/bpf_jit_enable").map(|value| value != "0"),
            has_huge_pages: huge_pages.is_some_and(|choices| !choices.contains("[never]")),
            lockable_bytes: field("/proc/self/limits", "Max locked memory", 1)
                .and_then(|hard| hard.parse().ok()),
            held: set("CapEff:"),
            within_reach: set("CapBnd:"),
            in_user_namespace: field("/proc/self/uid_map", "", 2).is_some_and(|users| users != every_user),
        }
    }

    pub(super) fn can_use_xdp(&self) -> bool {
        self.xdp_obstacle().is_none()
    }

    pub(super) fn judge(&self, mode: Mode, report: &mut Report) {
        self.judge_kernel(report);
        self.judge_capabilities(mode, report);
        if mode != Mode::Packet {
            self.judge_xdp(mode, report);
        }
        if self.has_huge_pages {
            report.ok("huge pages", "the tables can have transparent huge pages");
        } else {
            let fix = "`echo madvise > /sys/kernel/mm/transparent_hugepage/enabled`";
            report.add(Level::Warning, "huge pages", "they are off, so large tables are slower", fix);
        }
    }

    fn judge_kernel(&self, report: &mut Report) {
        let fix = format!("use Linux {}.{} or later", OLDEST_KERNEL.0, OLDEST_KERNEL.1);
        match self.kernel {
            Some((major, minor)) if (major, minor) >= OLDEST_KERNEL => {
                report.ok("kernel", format!("Linux {major}.{minor}"))
            }
            Some((major, minor)) => {
                report.add(Level::Failure, "kernel", format!("Linux {major}.{minor} is too old"), fix)
            }
            None => report.add(Level::Failure, "kernel", "its version cannot be read", "mount /proc"),
        }
    }

    fn judge_capabilities(&self, mode: Mode, report: &mut Report) {
        const SUBJECT: &str = "capabilities";
        let needed =
            if mode != Mode::Packet && self.can_use_xdp() { FOR_ANY_MODE | FOR_XDP } else { FOR_ANY_MODE };
        let (barred, lacking) = (FOR_ANY_MODE - self.within_reach, needed - with_implied(self.held));
        if !barred.is_empty() {
            let text = format!("not even root can have {} here", names(barred));
            report.add(
                Level::Failure,
                SUBJECT,
                text,
                "grant that to the container, or to the unit in CapabilityBoundingSet",
            );
        } else if !lacking.is_empty() {
            let text = format!("this user lacks {}", names(lacking));
            report.add(
                Level::Warning,
                SUBJECT,
                text,
                "start the gate with `systemctl start weir`, or as root",
            );
        } else {
            report.ok(SUBJECT, names(needed));
        }
    }

    fn judge_xdp(&self, mode: Mode, report: &mut Report) {
        if let Some((cause, fix)) = self.xdp_obstacle() {
            return match mode {
                Mode::Xdp => {
                    report.add(Level::Failure, "AF_XDP", cause, format!("{fix}, or set `io = \"auto\"`"))
                }
                _ => {
                    report.add(Level::Warning, "AF_XDP", format!("{cause}, so the gate uses AF_PACKET"), fix)
                }
            };
        }
        report.ok("AF_XDP", "the kernel has it");
        match self.has_jit {
            Some(true) => report.ok("BPF JIT", "on"),
            Some(false) => {
                let fix = "`sysctl -w net.core.bpf_jit_enable=1`";
                report.add(Level::Warning, "BPF JIT", "off, so the XDP program is interpreted", fix);
            }
            None => {
                let fix = "run `sysctl net.core.bpf_jit_enable` in the machine's own network namespace, and expect 1";
                report.add(Level::Warning, "BPF JIT", "its setting cannot be seen from here", fix);
            }
        }
        let is_exempt = self.held.intersects(CapabilitySet::IPC_LOCK | CapabilitySet::SYS_RESOURCE);
        match self.lockable_bytes.filter(|_| !is_exempt) {
            None => report.ok("locked memory", "no limit applies"),
            Some(bytes) => {
                let text = format!("this user can lock {} KiB, and AF_XDP locks all frames", bytes >> 10);
                let fix =
                    "start the gate with `systemctl start weir`, as root, or after `ulimit -l unlimited`";
                report.add(Level::Warning, "locked memory", text, fix);
            }
        }
    }

    fn xdp_obstacle(&self) -> Option<(String, &'static str)> {
        let barred = FOR_XDP - with_implied(self.within_reach);
        if !self.has_xdp_sockets {
            Some(("the kernel lacks it".into(), "use a kernel with CONFIG_XDP_SOCKETS"))
        } else if self.in_user_namespace {
            Some(("a user namespace cannot load XDP programs".into(), "run the gate outside it"))
        } else {
            let fix = "grant that to the container, or to the unit in CapabilityBoundingSet";
            (!barred.is_empty()).then(|| (format!("not even root can have {} here", names(barred)), fix))
        }
    }
}

fn with_implied(set: CapabilitySet) -> CapabilitySet {
    if set.contains(CapabilitySet::SYS_ADMIN) { set | FOR_XDP } else { set }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOUND: Machine = Machine {
        kernel: Some((6, 1)),
        has_xdp_sockets: true,
        has_jit: Some(true),
        has_huge_pages: true,
        lockable_bytes: Some(8 << 20),
        held: CapabilitySet::all(),
        within_reach: CapabilitySet::all(),
        in_user_namespace: false,
    };

    #[test]
    fn only_what_stops_a_gate_in_its_mode_is_a_failure() {
        let (warning, failure) = (Level::Warning, Level::Failure);
        let user = Machine { held: CapabilitySet::empty(), ..SOUND };
        let cases = [
            (SOUND, Mode::Xdp, vec![]),
            (Machine { kernel: Some((5, 9)), ..SOUND }, Mode::Auto, vec![(failure, "kernel")]),
            (Machine { has_xdp_sockets: false, ..SOUND }, Mode::Xdp, vec![(failure, "AF_XDP")]),
            (Machine { has_xdp_sockets: false, ..SOUND }, Mode::Auto, vec![(warning, "AF_XDP")]),
            (Machine { has_xdp_sockets: false, ..SOUND }, Mode::Packet, vec![]),
            (Machine { in_user_namespace: true, ..SOUND }, Mode::Xdp, vec![(failure, "AF_XDP")]),
            (Machine { within_reach: FOR_ANY_MODE, ..SOUND }, Mode::Auto, vec![(warning, "AF_XDP")]),
            (Machine { within_reach: FOR_XDP, ..SOUND }, Mode::Packet, vec![(failure, "capabilities")]),
            (Machine { has_jit: Some(false), ..SOUND }, Mode::Auto, vec![(warning, "BPF JIT")]),
            (Machine { has_huge_pages: false, ..SOUND }, Mode::Auto, vec![(warning, "huge pages")]),
            (user, Mode::Xdp, vec![(warning, "capabilities"), (warning, "locked memory")]),
        ];
        for (machine, mode, expected) in cases {
            let mut report = Report::default();
            machine.judge(mode, &mut report);
            let faults = report.findings.iter().filter(|finding| finding.level != Level::Ok);
            assert_eq!(
                faults.map(|fault| (fault.level, fault.subject.as_str())).collect::<Vec<_>>(),
                expected
            );
        }
    }
}

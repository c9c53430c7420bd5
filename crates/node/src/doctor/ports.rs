//! The interfaces that a configuration names.

use weir_engine::Delivery;
use weir_io::ports::{self, Mode, Survey, Tap, XdpSupport};
use weir_wire::Family;

use super::{Level, Report, read};
use crate::config::Config;
use crate::router::shell_word;

pub(super) fn judge(config: &Config, machine_has_xdp: bool, report: &mut Report) {
    let network = &config.network;
    let surveys = match ports::survey(&network.ports) {
        Ok(surveys) => surveys,
        Err(error) => return report.relay(Level::Failure, "interfaces", error),
    };
    let usable = || surveys.iter().flatten();
    let by_xdp = match network.mode {
        Mode::Auto => machine_has_xdp && usable().all(|port| port.xdp_obstacles.is_empty()),
        fixed => fixed == Mode::Xdp,
    };
    let most_queues = usable().map(|port| port.queues).fold(1, u32::max);
    let workers = network.workers.map_or(most_queues, |workers| workers as u32);
    let routed = || config.settings.tenants.iter().filter(|tenant| tenant.delivery != Delivery::Local);
    let prefixes = || routed().flat_map(|tenant| &tenant.prefixes);
    let mut families = vec![Family::V4, Family::V6];
    families.retain(|&family| prefixes().any(|prefix| prefix.family() == family));

    for (spec, port) in network.ports.iter().zip(&surveys) {
        let port = match port {
            Ok(port) => port,
            Err(error) => {
                report.relay(Level::Failure, &spec.name, error);
                continue;
            }
        };
        describe(port, report);
        if by_xdp {
            judge_xdp(port, workers, report);
        }
        let level = if network.mode == Mode::Xdp { Level::Failure } else { Level::Warning };
        for obstacle in port.xdp_obstacles.iter().filter(|_| network.mode != Mode::Packet) {
            report.relay(level, &port.name, obstacle);
        }
        for caution in if by_xdp { &port.xdp_cautions } else { &port.packet_cautions } {
            report.relay(Level::Warning, &port.name, caution);
        }
    }
    if !by_xdp {
        report.ok("interfaces", "the gate would use AF_PACKET on all of them");
    }
    if !network.is_bridge() {
        judge_forwarding(&usable().collect::<Vec<_>>(), &families, report);
    }
    if !network.outbound.is_empty() {
        Tap::inspect(&network.outbound).inspect(|fault| report.relay(Level::Failure, "outbound", fault));
    }
}

fn describe(port: &Survey, report: &mut Report) {
    let Survey { name, queues, mtu, .. } = port;
    let driver = port.driver.as_deref().unwrap_or("unknown");
    let offloads = port.offloads.map(|(offload, on)| format!("{offload} {}", if on { "on" } else { "off" }));
    // The kernel takes the larger of the two.
    let filters =
        [name.as_str(), "all"].map(|name| read(format!("/proc/sys/net/ipv4/conf/{name}/rp_filter")));
    let filter = filters.into_iter().flatten().max().unwrap_or("unknown".into());
    report.ok(
        name,
        format!("driver {driver}, queues {queues}, MTU {mtu}, {}, rp_filter {filter}", offloads.join(", ")),
    );
}

fn judge_xdp(port: &Survey, workers: u32, report: &mut Report) {
    let Survey { name, queues, .. } = port;
    match port.xdp {
        Some(XdpSupport::ZeroCopy) => report.ok(name, "the driver offers native XDP with zero-copy"),
        Some(XdpSupport::Native) => report.ok(name, "the driver offers native XDP, without zero-copy"),
        Some(XdpSupport::Generic) => {
            let text = "the driver offers no native XDP as it is set up, and generic XDP is slower";
            report.add(
                Level::Warning,
                name,
                text,
                "lower the MTU and switch LRO off, or use a NIC whose driver has XDP",
            );
        }
        None => {
            report.ok(name, "this kernel does not list a driver's XDP features; the gate logs what it gets")
        }
    }
    if *queues < workers {
        let text = format!(
            "it has fewer queues than the {workers} workers, so some send by AF_PACKET, which is slower"
        );
        report.add(
            Level::Warning,
            name,
            text,
            format!("`ethtool -L {} combined {workers}`", shell_word(name)),
        );
    }
}

/// The kernel forwards what the gate does not take: tenants' own packets, and all while no gate runs.
fn judge_forwarding(ports: &[&Survey], families: &[Family], report: &mut Report) {
    let devices: Vec<_> = ports.iter().flat_map(|port| &port.stack).collect();
    for &family in families {
        let mut settings = match family {
            Family::V4 => devices.iter().map(|name| format!("net/ipv4/conf/{name}/forwarding")).collect(),
            Family::V6 => vec!["net/ipv6/conf/all/forwarding".to_owned()],
        };
        settings.retain(|setting| read(format!("/proc/sys/{setting}")).is_none_or(|value| value == "0"));
        if !settings.is_empty() {
            let text = format!(
                "off for {family}, so tenants' own packets do not pass, nor any while the gate is down"
            );
            let words: Vec<_> = settings.iter().map(|setting| shell_word(&format!("{setting}=1"))).collect();
            report.add(Level::Warning, "forwarding", text, format!("`sysctl -w {}`", words.join(" ")));
        } else if !devices.is_empty() {
            report.ok("forwarding", format!("on for {family}"));
        }
    }
}

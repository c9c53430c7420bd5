//! From a bare kernel to a machine on the network.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};
use weir_attest::Hex;

use crate::settings::{Settings, Side};

/// Drivers find their devices some time after they were loaded.
const DEVICES_WITHIN: Duration = Duration::from_secs(60);

pub(crate) fn start() -> Result<()> {
    ensure!(std::process::id() == 1, "this runs only as the first process of the appliance's image");
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC;
    for (kind, at) in [
        ("proc", "/proc"),
        ("sysfs", "/sys"),
        ("securityfs", "/sys/kernel/security"),
        ("devtmpfs", "/dev"),
        ("tmpfs", "/run"),
    ] {
        mount(Some(kind), at, Some(kind), flags, None::<&str>).context(at)?;
    }
    // Without one, a device that the host has programmed could write anywhere.
    ensure!(!entries("/sys/class/iommu").is_empty(), "no IOMMU is active: switch on VT-d or AMD-Vi");
    entries("/modules").iter().try_for_each(|module| run("insmod", [&*module.to_string_lossy()]))?;
    fs::write("/proc/sys/kernel/modules_disabled", "1").context("cannot forbid further modules")
}

/// No file system of the host's is mounted, since the kernel's are not hardened against a hostile disk.
pub(crate) fn find_settings() -> Result<Settings> {
    let start_of = |device: &PathBuf| {
        let (path, mut bytes) = (Path::new("/dev").join(device.file_name()?), Vec::new());
        File::open(&path).ok()?.take(Settings::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).ok()?;
        Settings::is_marked(&bytes).then_some((path, bytes))
    };
    let found = wait_for(|| entries("/sys/class/block").iter().find_map(start_of));
    let (path, bytes) =
        found.with_context(|| format!("no disk or partition has the line `{}`", Settings::MARK))?;
    Ok(Settings::parse(&path.to_string_lossy(), &bytes)?)
}

/// Returns the `[network]` of the gate's configuration.
pub(crate) fn connect(settings: &Settings) -> Result<String> {
    let ip = |line: String| run("ip", line.split(' '));
    let mut named = Vec::new();
    ip("link set lo up".into())?;
    for interface in &settings.interfaces {
        let name = wait_for(|| name_of(&interface.mac));
        let name = name.with_context(|| format!("no interface has the MAC address {}", interface.mac))?;
        interface.mtu.iter().try_for_each(|mtu| ip(format!("link set {name} mtu {mtu}")))?;
        for setting in ["accept_ra", "accept_dad"] {
            fs::write(format!("/proc/sys/net/ipv6/conf/{name}/{setting}"), "0").context(setting)?;
        }
        ip(format!("link set {name} up"))?;
        interface.addresses.iter().try_for_each(|address| ip(format!("address add {address} dev {name}")))?;
        named.push((name, interface.side));
    }
    settings.routes.iter().try_for_each(|route| ip(format!("route add {} via {}", route.to, route.via)))?;
    let on = |side| named.iter().filter(|one| one.1 == side).map(|one| &one.0).collect::<Vec<_>>();
    // The kernel forwards nothing, so no packet passes but by the owner's rules.
    Ok(format!(
        "[network]\nfront = {:?}\nback = {:?}\non_failure = \"drop\"\n",
        on(Side::Front),
        on(Side::Back)
    ))
}

fn name_of(mac: &Hex) -> Option<String> {
    let has_it = |folder: &PathBuf| {
        fs::read_to_string(folder.join("address")).is_ok_and(|text| text.parse().as_ref() == Ok(mac))
    };
    Some(entries("/sys/class/net").into_iter().find(has_it)?.file_name()?.to_string_lossy().into())
}

fn run<'a>(program: &str, arguments: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let mut command = Command::new(Path::new("/usr/bin").join(program));
    let output = command.args(arguments).output().with_context(|| program.to_owned())?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

/// In the order of their names.
pub(crate) fn entries(folder: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub(crate) fn wait_for<T>(look: impl Fn() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        match look() {
            None if began.elapsed() < DEVICES_WITHIN => std::thread::sleep(Duration::from_millis(100)),
            found => return found,
        }
    }
}

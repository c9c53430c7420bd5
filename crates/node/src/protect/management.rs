//! The ways by which this machine is managed, and the one by which its operator is connected now.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{env, fs};

use weir_io::ports::{Local, MAX_MANAGEMENT, Management};
use weir_wire::Prefix;

use super::sockets::{self, Socket};
use crate::files;

/// SSH and BGP; DHCP, DHCPv6, BFD and WireGuard.
const USUAL: [Management; 6] = [
    Management::tcp(22),
    Management::tcp(179),
    Management::udp(68),
    Management::udp(546),
    Management::udp(3784),
    Management::udp(51_820),
];
const SSH_SERVERS: [&str; 4] = ["sshd", "sshd-session", "dropbear", "tinysshd"];
const UDP_SERVERS: [&str; 4] = ["mosh-server", "openvpn", "tailscaled", "wireguard-go"];
const SSHD_FOLDER: &str = "/etc/ssh";
const MAX_SSHD_BYTES: u64 = 1 << 20;

/// Adds the usual ports, and what is found now, to those that the configuration names.
pub(crate) fn complete(local: &Local) -> Local {
    if !local.is_on() {
        return Local::default();
    }
    let mut management: BTreeSet<_> = local.management.iter().copied().chain(USUAL).collect();
    let room = MAX_MANAGEMENT.saturating_sub(management.len());
    management.extend(found().into_iter().take(room));
    let listed: Vec<_> = management.iter().map(Management::to_string).collect();
    tracing::info!("exempt as management: {}", listed.join(", "));
    Local { prefixes: local.prefixes.clone(), management: management.into_iter().collect() }
}

/// Only root sees other users' sockets.
pub(super) fn found() -> Vec<Management> {
    let (tcp, udp) = (sockets::list("tcp"), sockets::list("udp"));
    let listening: BTreeSet<_> = tcp.iter().filter(|it| it.peer.is_none()).map(|it| it.own.port()).collect();
    // Under socket activation the server holds only its connections, and never the listener.
    let served = || tcp.iter().filter(|socket| listening.contains(&socket.own.port()));
    let [ssh, tunnels, callers] =
        [sockets::of_programs(&SSH_SERVERS), sockets::of_programs(&UDP_SERVERS), sockets::of_ancestors()];

    let connections = served().filter(|socket| callers.contains(&socket.inode));
    let connections =
        connections.filter_map(|Socket { own, peer, .. }| Some(session(peer.as_ref()?.ip(), own.port())));
    let announced = env::var("SSH_CONNECTION").ok().and_then(|text| announced_session(&text));
    let ssh = served().filter(|socket| ssh.contains(&socket.inode)).map(|socket| socket.own.port());
    let ssh = ssh.chain(configured_ssh_ports(Path::new(SSHD_FOLDER))).map(Management::tcp);
    // A WireGuard device without a `ListenPort` has a random one.
    let held = sockets::of_all();
    let is_kernels = |socket: &Socket| held.as_ref().is_some_and(|held| !held.contains(&socket.inode));
    let tunnels = udp.iter().filter(|socket| tunnels.contains(&socket.inode) || is_kernels(socket));
    let tunnels = tunnels.map(|socket| Management::udp(socket.own.port()));
    let rest: BTreeSet<_> = ssh.chain(tunnels).collect();
    announced.into_iter().chain(rest).chain(connections).collect()
}

fn session(peer: IpAddr, port: u16) -> Management {
    Management::tcp(port).only_from(Prefix::host(peer.to_canonical().into()))
}

/// The client's address and port, and then the server's.
fn announced_session(text: &str) -> Option<Management> {
    let mut words = text.split_whitespace();
    Some(session(words.next()?.parse().ok()?, words.nth(2)?.parse().ok()?))
}

/// For a server that has not started yet.
fn configured_ssh_ports(folder: &Path) -> Vec<u16> {
    let included = fs::read_dir(folder.join("sshd_config.d")).into_iter().flatten().flatten();
    let included =
        included.map(|entry| entry.path()).filter(|path| path.extension() == Some("conf".as_ref()));
    let read = |path: PathBuf| files::read_text(&path, MAX_SSHD_BYTES).ok();
    let texts = included.chain([folder.join("sshd_config")]).filter_map(read);
    texts.flat_map(|text| text.lines().filter_map(configured_port).collect::<Vec<_>>()).collect()
}

fn configured_port(line: &str) -> Option<u16> {
    let mut words = line.split([' ', '\t', '=', '"']).filter(|word| !word.is_empty());
    let port = match (words.next()?.to_ascii_lowercase().as_str(), words.next()?) {
        ("port", port) => port.parse().ok(),
        ("listenaddress", place) => match place.parse::<SocketAddr>() {
            Ok(socket) => Some(socket.port()),
            Err(_) => place.split_once(':').and_then(|(_, port)| port.parse().ok()),
        },
        _ => None,
    };
    port.filter(|&port| port != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sshds_files_give_their_ports() {
        let folder = tempfile::tempdir().unwrap();
        let main = "#Port 1\r\n\tport=2200\r\nListenAddress [2001:db8::1]:2201\nListenAddress 2001:db8::22\n\
                    ListenAddress host.example:2202\nListenAddress 192.0.2.1\nPort many\nGatewayPorts 3\n";
        fs::write(folder.path().join("sshd_config"), main).unwrap();
        fs::create_dir(folder.path().join("sshd_config.d")).unwrap();
        fs::write(folder.path().join("sshd_config.d/50-port.conf"), "Port \"2199\" # moved").unwrap();
        fs::write(folder.path().join("sshd_config.d/old.conf.bak"), "Port 4").unwrap();
        assert_eq!(configured_ssh_ports(folder.path()), [2199, 2200, 2201, 2202]);
    }
}

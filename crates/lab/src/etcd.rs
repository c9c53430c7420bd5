//! Stock etcd on lab hosts. It speaks only TLS, and asks each client and peer for a certificate.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::{Host, Process};

const CLIENT_PORT: u16 = 2379;
const PEER_PORT: u16 = 2380;
/// A leader that is lost is replaced in half a second to a second.
const TIMING: &str = "--heartbeat-interval 50 --election-timeout 500 --pre-vote";

/// A running cluster of etcd. Dropping it kills its members.
pub struct Etcd {
    authority: CertifiedIssuer<'static, KeyPair>,
    members: Vec<Member>,
}

struct Member {
    host: Host,
    address: IpAddr,
    process: Option<Process>,
}

impl Etcd {
    /// Starts a member on each host, at that address of its own, and waits until all serve.
    pub fn start(places: &[(&Host, IpAddr)]) -> Result<Self> {
        let mut own = CertificateParams::default();
        own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let member = |&(host, address): &(&Host, _)| Member { host: host.clone(), address, process: None };
        let mut etcd = Self {
            authority: CertifiedIssuer::self_signed(own, KeyPair::generate()?)?,
            members: places.iter().map(member).collect(),
        };
        for (index, Member { host, .. }) in etcd.members.iter().enumerate() {
            // Its JSON gateway calls its own address.
            host.run("ip link set dev lo up")?;
            // A peer's certificate must name the address that it calls from, which may be any on its host.
            let beside = etcd.members.iter().filter(|other| other.host.name() == host.name());
            etcd.certify(host, &format!("etcd-{index}"), beside.map(|it| it.address.to_string()).collect())?;
        }
        etcd.revive(&Vec::from_iter(0..places.len()))?;
        Ok(etcd)
    }

    /// Gives a host the files `ca.pem`, `node.pem` and `node.key`. Returns the keys for `[cluster]` that name
    /// them and the members.
    pub fn admit(&self, host: &Host) -> Result<String> {
        self.certify(host, "node", Vec::new())?;
        let files = "ca_file = 'ca.pem'\ncertificate_file = 'node.pem'\nkey_file = 'node.key'";
        Ok(format!("etcd = {:?}\n{files}\n", self.urls()))
    }

    pub fn urls(&self) -> Vec<String> {
        self.members.iter().map(|member| member.url(CLIENT_PORT)).collect()
    }

    /// The member keeps its data.
    pub fn kill(&mut self, index: usize) {
        self.members[index].process = None;
    }

    /// A frozen member takes connections and answers none.
    pub fn freeze(&mut self, index: usize, frozen: bool) -> Result<()> {
        let process = self.members[index].process.as_mut().context("this member of etcd does not run")?;
        process.signal(if frozen { Signal::SIGSTOP } else { Signal::SIGCONT })
    }

    /// Starts these members, and waits until they serve, which takes a quorum.
    pub fn revive(&mut self, indices: &[usize]) -> Result<()> {
        for &index in indices {
            self.members[index].process = Some(self.spawn(index)?);
        }
        for &index in indices {
            let mut process = self.members[index].process.iter_mut();
            process.try_for_each(|process| process.wait_for(&["serving client"]).map(drop))?;
        }
        Ok(())
    }

    fn spawn(&self, index: usize) -> Result<Process> {
        let (member, name) = (&self.members[index], format!("etcd-{index}"));
        let peers = self.members.iter().enumerate().map(|(n, it)| format!("etcd-{n}={}", it.url(PEER_PORT)));
        let mut command = member.host.command("etcd");
        command.args(TIMING.split(' ')).args(["--logger", "zap", "--name", &name]);
        command.arg("--initial-cluster").arg(peers.collect::<Vec<_>>().join(","));
        command.arg("--data-dir").arg(member.host.path(&name));
        command.args(["--advertise-client-urls", &member.url(CLIENT_PORT)]);
        command.args(["--initial-advertise-peer-urls", &member.url(PEER_PORT)]);
        for (side, flag, port) in [("client", "--", CLIENT_PORT), ("peer", "--peer-", PEER_PORT)] {
            command.arg(format!("--listen-{side}-urls")).arg(member.url(port));
            command.arg(format!("{flag}client-cert-auth"));
            command.arg(format!("{flag}trusted-ca-file")).arg(member.host.path("ca.pem"));
            command.arg(format!("{flag}cert-file")).arg(member.host.path(&format!("{name}.pem")));
            command.arg(format!("{flag}key-file")).arg(member.host.path(&format!("{name}.key")));
        }
        Process::spawn(&format!("etcd on lab host {}", member.host.name()), &mut command)
            .context("a cluster in the lab needs the package etcd-server")
    }

    /// Gives a host `ca.pem`, and a certificate for these addresses as `NAME.pem` and `NAME.key`.
    pub(crate) fn certify(&self, host: &Host, name: &str, addresses: Vec<String>) -> Result<()> {
        let (mut own, key) = (CertificateParams::new(addresses)?, KeyPair::generate()?);
        own.distinguished_name.push(DnType::CommonName, host.name());
        host.write("ca.pem", self.authority.pem().as_bytes())?;
        host.write(&format!("{name}.pem"), own.signed_by(&key, &self.authority)?.pem().as_bytes())?;
        host.write(&format!("{name}.key"), key.serialize_pem().as_bytes()).map(drop)
    }
}

impl Member {
    fn url(&self, port: u16) -> String {
        format!("https://{}", SocketAddr::new(self.address, port))
    }
}

//! A site with a web server, and ways to send through it.

use std::net::UdpSocket;
use std::path::Path;
use std::thread;
use std::time::Duration;

use weir_lab::config::Config;
use weir_lab::{Defence, Design, Family, Port, Site, Totals, Upload, WebServer};

use crate::WEIR;

pub(super) const UPLOAD_BYTES: usize = 200_000;
/// No upload fits in fewer packets.
pub(super) const UPLOAD_PACKETS: u64 = UPLOAD_BYTES as u64 / 1_500;
/// Datagrams that have not arrived after this much silence are lost.
const SILENCE: Duration = Duration::from_millis(300);
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Rig {
    pub site: Site,
    _web: WebServer,
}

impl Rig {
    pub(super) fn new(design: Design) -> Self {
        weir_lab::acquire_privileges().unwrap();
        let site = Site::build(design).unwrap();
        Self { _web: WebServer::start(site.server(), site.server_address()).unwrap(), site }
    }

    pub(super) fn defend(&self) -> Defence {
        self.defend_with(|_| ())
    }

    pub(super) fn defend_with(&self, change: impl FnOnce(&mut Config)) -> Defence {
        let mut config = self.site.config();
        // On a busy machine a worker could count as hung, and packets would go past it.
        config.network.hang_timeout = Some("60s".into());
        change(&mut config);
        self.site.defend(Path::new(WEIR), &config).unwrap()
    }

    pub(super) fn client(&self) -> &Port {
        &self.site.access.near
    }

    /// Whether an upload from `client` completes.
    pub(super) fn uploads(&self, client: &Port, family: Family) -> bool {
        let upload = Upload {
            host: client.host.clone(),
            family,
            from: client.address,
            to: self.site.server_address(),
            bytes: UPLOAD_BYTES,
            deadline: Duration::from_secs(5),
        };
        upload.run().unwrap().completed
    }

    /// Sends each payload to the server from a port of its own, and returns what arrived, sorted.
    pub(super) fn deliver(&self, client: &Port, family: Family, payloads: &[Vec<u8>]) -> Vec<Vec<u8>> {
        self.deliver_expecting(0, client, family, payloads)
    }

    /// Asserts that each payload, of a sorted list, arrives exactly once.
    #[track_caller]
    pub(super) fn assert_delivers(&self, client: &Port, family: Family, payloads: &[Vec<u8>]) {
        assert_eq!(self.deliver_expecting(payloads.len(), client, family, payloads), payloads, "{family:?}");
    }

    /// Is patient for the first `count` arrivals.
    fn deliver_expecting(
        &self,
        count: usize,
        client: &Port,
        family: Family,
        payloads: &[Vec<u8>],
    ) -> Vec<Vec<u8>> {
        let address = self.site.server_address().socket(family, 0);
        let receiver = self.site.server().enter(|| Ok(UdpSocket::bind(address)?)).unwrap();
        let send = || {
            for payload in payloads {
                UdpSocket::bind(client.address.socket(family, 0))?
                    .send_to(payload, receiver.local_addr()?)?;
                thread::sleep(Duration::from_micros(200));
            }
            Ok(())
        };
        client.host.enter(send).unwrap();
        let (mut arrived, mut buffer) = (Vec::new(), [0; 2_000]);
        loop {
            receiver.set_read_timeout(Some(if arrived.len() < count { PATIENCE } else { SILENCE })).unwrap();
            let Ok(len) = receiver.recv(&mut buffer) else { break };
            arrived.push(buffer[..len].to_vec());
        }
        arrived.sort();
        arrived
    }

    /// Asserts, for each IP version, that an upload completes and that datagrams arrive exactly once.
    /// Returns the least number of packets that this took.
    pub(super) fn assert_carries(&self, client: &Port) -> u64 {
        let payloads: Vec<_> = (0..100).map(|number| vec![number; 8]).collect();
        for family in Family::BOTH {
            assert!(self.uploads(client, family), "{family:?}");
            self.assert_delivers(client, family, &payloads);
        }
        2 * (UPLOAD_PACKETS + payloads.len() as u64)
    }
}

/// Stops the daemons, and asserts that each accounts for its packets and forwarded at least `packets`.
/// So the traffic did not slip past them through the kernel.
#[track_caller]
pub(super) fn stop_after_forwarding(defence: Defence, packets: u64) -> Totals {
    let totals = defence.stop().unwrap();
    for counters in totals.each() {
        assert!(counters.add_up() && counters.forwarded >= packets, "expected {packets}: {totals:#?}");
    }
    totals
}

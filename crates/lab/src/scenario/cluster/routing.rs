//! BIRD's configuration on each host, as `docs/bgp.md` has it.

use super::world::{GATES, World};
use crate::{Bird, Family, Port};

/// What `weir bird-config` writes on a gate, and `weir steer` on a site's router.
pub(super) const INCLUDED_FILE: &str = "weir.conf";

const REGIONS_AS: [u32; 2] = [64_496, 64_497];
const SITES_AS: u32 = 64_501;
const GATES_AS: u32 = 65_001;
const COMMON: &str =
    "protocol device {}\nprotocol bfd { interface \"*\" { interval 100 ms; multiplier 5; }; }\n";

#[derive(Clone, Copy)]
pub(super) struct Routing<'a> {
    pub world: &'a World,
    pub family: Family,
}

impl Routing<'_> {
    /// A region hears the prefix from its own site, and by a longer path from the other region.
    pub(super) fn region(self, site: usize) -> String {
        let (v, uplink, peering) =
            (self.family.version(), &self.world.sites[site].uplink, &self.world.peering);
        let ends = [&peering.near, &peering.far];
        let own = self.session((&uplink.near, REGIONS_AS[site]), (&uplink.far, SITES_AS));
        let other = self.session((ends[site], REGIONS_AS[site]), (ends[1 - site], REGIONS_AS[1 - site]));
        head(&uplink.near)
            + &format!(
                "protocol kernel {{ ipv{v} {{ export all; }}; }}
                 protocol bgp site {{ {own} ipv{v} {{ import all; export none; }}; }}
                 protocol bgp region {{ {other} ipv{v} {{ import all; export all; }}; }}\n"
            )
    }

    /// The gates' announcements have their own table, so that no route of the steering hides them from upstream.
    pub(super) fn router(self, site: usize) -> String {
        let (v, uplink) = (self.family.version(), &self.world.sites[site].uplink);
        let upstream = self.session((&uplink.far, SITES_AS), (&uplink.near, REGIONS_AS[site]));
        let mut text = head(&uplink.far)
            + &format!(
                "ipv{v} table announced;
                 protocol pipe {{ table announced; peer table master{v}; import none; export all; }}
                 protocol kernel {{ merge paths; ipv{v} {{ export all; }}; }}
                 protocol bgp upstream {{ {upstream} ipv{v} {{ table announced; import none; export all; }}; }}
                 include \"{INCLUDED_FILE}\";\n"
            );
        for gate in (0..GATES.len()).filter(|&gate| GATES[gate].1 == site) {
            let front = &self.world.gates[gate].front;
            let session = self.session((&front.near, SITES_AS), (&front.far, GATES_AS));
            let channel = format!("ipv{v} {{ table announced; import all; export none; }};");
            text += &format!("protocol bgp gate{gate} {{ {session} {channel} }}\n");
        }
        text
    }

    pub(super) fn gate(self, gate: usize) -> String {
        let (v, front) = (self.family.version(), &self.world.gates[gate].front);
        let session = self.session((&front.far, GATES_AS), (&front.near, SITES_AS));
        head(&front.far)
            + &format!(
                "include \"{INCLUDED_FILE}\";\nprotocol bgp site from weir_upstream{v} {{ {session} }}\n"
            )
    }

    fn session(self, own: (&Port, u32), peer: (&Port, u32)) -> String {
        Bird::session(own, peer, self.family) + " bfd;"
    }
}

fn head(port: &Port) -> String {
    format!("router id {};\n{COMMON}", port.address.v4())
}

//! The shipped policy for web servers stops reflected UDP, of which it knows nothing.

use std::ops::Range;

use anyhow::Result;

use super::siege::{Attack, Siege};
use super::{Scenario, Settings};
use crate::config::Policy;
use crate::{Kind, Progress, Report, Site};

pub(super) const SCENARIO: Scenario = Scenario {
    name: "amplification",
    summary: "DNS, NTP, CLDAP and memcached servers reflect a flood at a web server with a Lua policy",
    plots: false,
    has_peers: false,
    needs_tunnel: false,
    link_bps: 50_000_000,
    play,
};

const POLICY: &str = include_str!("../../../../policies/web.lua");

pub(super) const ATTACKS: &[Attack] = &[
    reflectors(53, 1_000..2_000, 1_400, 25),
    // Large DNS answers come in pieces, and the later ones show no port.
    Attack { kind: Kind::Fragment, sources: 1_000..2_000, packet_bytes: 1_200, percent: 20 },
    reflectors(123, 2_000..2_500, 468, 10),
    reflectors(389, 2_500..2_900, 1_400, 15),
    reflectors(11_211, 2_900..3_000, 1_428, 30),
];

const fn reflectors(service_port: u16, sources: Range<u16>, packet_bytes: usize, percent: u64) -> Attack {
    Attack { kind: Kind::Reflection { service_port }, sources, packet_bytes, percent }
}

fn play(settings: &Settings, progress: &mut Progress) -> Result<Report> {
    let site = Site::build(settings.design)?;
    let config = site.config_with(Policy::lua(POLICY));
    let siege = Siege { name: SCENARIO.name, site: &site, config, attacks: ATTACKS, newcomers: 2 };
    Ok(siege.run(settings, progress)?.report)
}

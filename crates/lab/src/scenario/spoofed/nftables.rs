//! What an operator can do with nftables alone, on a host that sees only the traffic toward the tenant. So there
//! is no connection tracking and no SYN proxy.

use anyhow::Result;

use super::stage::{GRANT_BPS, Stage};
use crate::WebServer;
use crate::workload::Stream;

/// The more SYNs pass, the better a real one's chance. So they get all that honest traffic can spare.
const SYN_SHARE_OF_LINK: f64 = 0.25;

pub(super) fn install(stage: &Stage<'_>) -> Result<()> {
    let (flood, site) = (stage.vector(), &stage.site);
    let link_in_syns = flood.packets_per_second()? * site.design.link_bps as f64 / flood.rate_bps as f64;
    let (syns, bytes) = ((SYN_SHARE_OF_LINK * link_in_syns) as u64, GRANT_BPS / 8);
    let (front, web, stream) = (&site.front.far.name, WebServer::PORT, Stream::PORT);
    let meter = "flags dynamic; timeout 10s; size 262144;";
    let (v4, v6) = ("ip saddr", "ip6 saddr & ffff:ffff:ffff:ffff::");
    site.gate().filter(&format!(
        r#"table inet guard {{
            set syns4 {{ type ipv4_addr; {meter} }}
            set syns6 {{ type ipv6_addr; {meter} }}
            set bytes4 {{ type ipv4_addr; {meter} }}
            set bytes6 {{ type ipv6_addr; {meter} }}
            chain syn {{
                update @syns4 {{ {v4} limit rate over 5/second burst 10 packets }} drop
                update @syns6 {{ {v6} limit rate over 5/second burst 10 packets }} drop
                limit rate {syns}/second burst 50 packets accept
                drop
            }}
            chain offered {{
                tcp flags & (syn | ack) == syn goto syn
                update @bytes4 {{ {v4} limit rate over {bytes} bytes/second }} drop
                update @bytes6 {{ {v6} limit rate over {bytes} bytes/second }} drop
            }}
            chain transit {{
                type filter hook forward priority filter
                iifname "{front}" tcp dport {{ {web}, {stream} }} goto offered
                iifname "{front}" drop
            }}
        }}
        "#
    ))
}

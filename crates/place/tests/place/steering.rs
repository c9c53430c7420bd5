use std::fs;
use std::process::Command;

use weir_place::{Format, Gate, Options, Placed, Placement, VERSION, render, shortfalls};

use crate::cell;

/// A name that would run a command, or end a comment or a script's here-document, if it were not kept as text.
const TENANT: &str = "web\nEND\n$(false) \"}; '\\";

type Shares = &'static [(usize, u16)];

const BY_DESTINATION: [(&str, Shares); 4] = [
    ("203.0.113.0/25", &[(0, 1)]),
    ("203.0.113.128/25", &[(1, 256), (2, 85)]),
    ("192.0.2.0/24", &[(0, 1)]),
    ("2001:db8:a::/48", &[(0, 1), (1, 1)]),
];
const BY_SOURCE: [(&str, Shares); 5] = [
    ("203.0.113.0/25 from 0.0.0.0/1", &[(1, 1)]),
    ("203.0.113.0/25 from 128.0.0.0/1", &[(0, 1), (2, 1)]),
    ("203.0.113.128/25", &[(0, 1)]),
    ("2001:db8:a::/48 from ::/1", &[(2, 1)]),
    ("2001:db8:a::/48 from 8000::/1", &[(0, 1)]),
];

fn placement(cells: &[(&str, Shares)]) -> Placement {
    let name = |index: usize| format!("gate {index}\n#");
    let hops =
        |n: usize| [format!("198.18.1.{n}"), format!("2001:db8:1::{n}")].map(|hop| hop.parse().unwrap());
    let gate = |index| Gate { name: name(index), rules: 9, gbps: 10.0, next_hops: hops(index + 2).into() };
    let placed = |&(text, shares): &(&str, Shares)| Placed {
        cell: cell(text),
        rules: 1,
        gbps: 0.0,
        shares: shares.iter().map(|&(gate, weight)| (name(gate), weight)).collect(),
    };
    let tenants = [(TENANT.into(), cells.iter().map(placed).collect())].into();
    Placement {
        version: VERSION,
        serial: 1,
        gates: (0..3).map(gate).collect(),
        gates_needed: 1,
        tenants,
        ..Placement::default()
    }
}

fn output(command: &mut Command) -> String {
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap());
    let run = command.env("PATH", path).output().unwrap();
    assert!(run.status.success(), "{command:?}: {}", String::from_utf8_lossy(&run.stderr));
    String::from_utf8(run.stdout).unwrap()
}

#[test]
fn bird_reads_routes_and_flowspec() {
    let folder = tempfile::tempdir().unwrap();
    for (format, cells) in [
        (Format::Bird, &BY_DESTINATION[..]),
        (Format::Flowspec, &BY_SOURCE),
        (Format::Bird, &BY_SOURCE),
        (Format::Bird, &[]),
    ] {
        for options in [Options::default(), Options { bfd: true, asn: 4_200_000_000, ..Options::default() }] {
            let text = render(&placement(cells), format, &options).unwrap();
            fs::write(folder.path().join("bird.conf"), format!("router id 198.18.1.1;\n{text}")).unwrap();
            output(Command::new("bird").args(["-p", "-c", "bird.conf"]).current_dir(&folder));
        }
    }
}

#[test]
fn a_gates_weight_is_shared_among_its_next_hops() {
    let mut placement = placement(&[("203.0.113.0/24", &[(0, 1), (1, 1)])]);
    placement.gates[0].next_hops.push("198.18.2.2".parse().unwrap());
    let text = render(&placement, Format::Bird, &Options::default()).unwrap();
    let route =
        "route 203.0.113.0/24 via 198.18.1.2 weight 1 via 198.18.1.3 weight 2 via 198.18.2.2 weight 1;";
    assert!(text.contains(route), "{text}");
}

#[test]
fn plain_routes_lead_to_all_gates_of_a_destination_that_is_cut_by_source() {
    let placement = placement(&BY_SOURCE);
    let text = render(&placement, Format::Bird, &Options::default()).unwrap();
    for route in [
        "route 203.0.113.0/25 via 198.18.1.2 weight 1 via 198.18.1.3 weight 2 via 198.18.1.4 weight 1;",
        "route 203.0.113.128/25 via 198.18.1.2 weight 1;",
    ] {
        assert_eq!(text.matches(route).count(), 1, "{text}");
    }
    assert!(shortfalls(&placement, Format::Bird)[0].starts_with("cells of tenant `web\\n"));
    assert!(shortfalls(&placement, Format::Nft).is_empty());
}

#[test]
fn a_gate_without_a_next_hop_of_one_version_leaves_those_cells_to_the_others() {
    let mut placement = placement(&[("192.0.2.0/24", &[(1, 1)]), ("2001:db8:a::/48", &[(1, 1)])]);
    placement.gates[1].next_hops.pop();
    let text = render(&placement, Format::Bird, &Options::default()).unwrap();
    assert!(text.contains("/48 via 2001:db8:1::2 weight 1 via 2001:db8:1::4 weight 1;"), "{text}");
    assert_eq!(placement.cells_of(&placement.gates[0].name, TENANT), [cell("2001:db8:a::/48")]);
    assert!(shortfalls(&placement, Format::Ip)[0].starts_with("no IPv6 is steered to `gate 1\\n#`,"));

    placement.gates.iter_mut().for_each(|gate| gate.next_hops.truncate(1));
    let text = render(&placement, Format::Bird, &Options::default()).unwrap();
    assert!(text.contains("route 192.0.2.0/24 via 198.18.1.3") && !text.contains("/48"), "{text}");
}

#[test]
fn what_cannot_be_steered_is_named() {
    let error = |placement, format, options| render(&placement, format, &options).unwrap_err().to_string();
    let options = Options { interfaces: vec!["up\" }".into()], ..Options::default() };
    assert!(error(placement(&[]), Format::Nft, options).ends_with("is not a plain interface name"));
    assert!(
        error(placement(&[]), Format::Ip, Options { table: 254, ..Options::default() }).contains("from 256")
    );
}

mod as_root {
    use std::collections::BTreeSet;

    use weir_wire::{Address, Family};

    use super::*;

    /// A router with no way out: both ends of its links lie in its own namespace.
    const ROUTER: &str = "
        ip link add up0 address 02:00:00:00:00:01 type veth peer name up1
        ip link add gates type veth peer name gates1
        for link in lo up0 up1 gates gates1; do ip link set $link up; done
        ip address add 198.18.1.1/24 dev gates
        ip address add 2001:db8:1::1/64 dev gates nodad
        cd /proc/sys/net
        for file in ipv4/ip_forward ipv6/conf/all/forwarding; do echo 1 > $file; done
        for file in ipv[46]/fib_multipath_hash_policy ipv[46]/fib_multipath_hash_fields; do echo 3 > $file; done
        for file in ipv4/conf/*/rp_filter; do echo 0 > $file; done
        cd - > /dev/null
    ";

    /// Runs `script` on a new router, in a folder with these files.
    fn on_router(files: &[(&str, String)], script: &str) -> String {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
        output(
            Command::new("unshare")
                .args(["--net", "--mount", "sh", "-ec", &format!("{ROUTER}{script}")])
                .current_dir(&folder),
        )
    }

    fn script(cells: &[(&str, Shares)], format: Format) -> String {
        render(&placement(cells), format, &Options { interfaces: vec!["up0".into()], ..Options::default() })
            .unwrap()
    }

    /// Sources and destinations, on both sides of each cut.
    fn flows() -> Vec<(Address, Address)> {
        let flows = (1..=60).flat_map(|n| {
            let src = if n % 2 == 0 { "10.0.0" } else { "198.19.0" };
            let src6 = if n % 2 == 0 { "2001:db8:f" } else { "fd00" };
            [
                [format!("{src}.{n}"), format!("203.0.113.{n}")],
                [format!("{src}.{n}"), format!("203.0.113.{}", 128 + n)],
                [format!("{src6}::{n}"), format!("2001:db8:a::{n}")],
            ]
        });
        flows.map(|[src, dst]| (src.parse().unwrap(), dst.parse().unwrap())).collect()
    }

    /// The cell and gate of each flow, given its next hop, which ends in the gate's index plus 2.
    fn taken<'a>(
        cells: &[(&'a str, Shares)],
        hops: impl Iterator<Item = &'a str>,
    ) -> BTreeSet<(&'a str, usize)> {
        let hops: Vec<&str> = hops.collect();
        assert_eq!(hops.len(), flows().len());
        let pair = |((src, dst), hop): ((Address, Address), &str)| {
            let (text, _) = cells.iter().find(|own| cell(own.0).contains(src, dst)).unwrap();
            (*text, hop[hop.len() - 1..].parse::<usize>().unwrap() - 2)
        };
        flows().into_iter().zip(hops).map(pair).collect()
    }

    fn placed<'a>(cells: &[(&'a str, Shares)]) -> BTreeSet<(&'a str, usize)> {
        let used = cells.iter().filter(|own| !own.0.starts_with("192."));
        used.flat_map(|&(text, shares)| shares.iter().map(move |share| (text, share.0))).collect()
    }

    fn look_ups(port: u16) -> String {
        flows()
            .iter()
            .map(|(src, dst)| format!("route get {dst} from {src} iif up0 ipproto udp sport {port}\n"))
            .collect()
    }

    fn vias(routes: &str) -> impl Iterator<Item = &str> {
        routes.split(" via ").skip(1).map(|rest| rest.split(' ').next().unwrap())
    }

    #[test]
    #[ignore = "needs root"]
    fn ip_gives_each_flow_one_gate_of_its_cell_and_leaves_nothing_of_the_last_placement() {
        for (old, new) in [(&BY_DESTINATION[..], &BY_SOURCE[..]), (&BY_SOURCE, &BY_DESTINATION)] {
            let files = [
                ("old", script(old, Format::Ip)),
                ("new", script(new, Format::Ip)),
                ("one", look_ups(1)),
                ("two", look_ups(2)),
            ];
            let state = "for v in 4 6; do ip -$v rule; ip -$v route show table all proto 222 | sort; done";
            let seen = on_router(
                &files,
                &format!("sh old; sh new; ip -batch one; echo =; ip -batch two; echo =; {state}"),
            );
            let seen: Vec<&str> = seen.split("=\n").collect();
            assert_eq!(taken(new, vias(seen[0])), placed(new));
            assert!(vias(seen[0]).eq(vias(seen[1])));
            assert_eq!(seen[2], on_router(&files, &format!("sh new; {state}")));
        }
    }

    #[test]
    #[ignore = "needs root"]
    fn every_flow_has_a_route_after_each_step_of_a_change() {
        let stepwise = r#"
            ip() {
                if [ "$2" = -batch ]; then while read -r line; do ip "$1" $line; done; return; fi
                command ip "$@"
                command ip -batch flows > /dev/null
                echo step
            }
        "#;
        let files = [
            ("old", script(&BY_DESTINATION, Format::Ip)),
            ("new", script(&BY_SOURCE, Format::Ip)),
            ("flows", look_ups(1)),
        ];
        assert!(on_router(&files, &format!("sh old; {stepwise} . ./new")).lines().count() > 20);
    }

    /// Moves the upstream link's far end to a host of its own, and logs each packet's flow and next hop.
    const WATCH: &str = "
        touch host; unshare --net=host true; ip link set up1 netns ./host
        nft 'table inet watch {
            set flows4 { type ipv4_addr . ipv4_addr . ipv4_addr; flags dynamic; }
            set flows6 { type ipv6_addr . ipv6_addr . ipv6_addr; flags dynamic; }
            chain out {
                type filter hook postrouting priority 0;
                udp dport 9 add @flows4 { ip saddr . ip daddr . rt ip nexthop } drop
                udp dport 9 add @flows6 { ip6 saddr . ip6 daddr . rt ip6 nexthop } drop
            }
        }'
    ";

    /// Sends each flow twice, from different ports.
    fn sender() -> String {
        let mut script = String::from("ip link set up1 up\n");
        for (src, dst) in flows() {
            let (via, nodad) =
                if src.family == Family::V4 { ("198.18.2.1", "") } else { ("fe80::1", "nodad") };
            script += &format!(
                "ip -batch - <<END\naddress replace {src} dev up1 {nodad}\n\
                 neighbour replace {via} lladdr 02:00:00:00:00:01 dev up1\n\
                 route add {dst} via {via} dev up1 onlink src {src}\nEND\n\
                 echo > /dev/udp/{dst}/9; echo > /dev/udp/{dst}/9\n"
            );
        }
        script
    }

    #[test]
    #[ignore = "needs root"]
    fn nft_sends_each_flow_to_one_gate_of_its_cell() {
        for (old, new) in [(&BY_DESTINATION[..], &BY_SOURCE[..]), (&BY_SOURCE, &BY_DESTINATION)] {
            let files =
                [("old", script(old, Format::Nft)), ("new", script(new, Format::Nft)), ("send", sender())];
            let run = "sh old; sh new; nsenter --net=host bash -e send; nft list table inet watch";
            let seen = on_router(&files, &format!("{WATCH}{run}"));
            let hop = |(src, dst): (Address, Address)| {
                let hops: Vec<&str> = seen.split(&format!("{src} . {dst} . ")).skip(1).collect();
                assert_eq!(hops.len(), 1, "{src} to {dst}: {seen}");
                hops[0].split([',', ' ']).next().unwrap()
            };
            assert_eq!(taken(new, flows().into_iter().map(hop)), placed(new));
        }
    }
}

//! Parts of BIRD 2's configuration. Protocols keep their names, so `birdc configure` changes routes in place.

use weir_wire::Prefix;

use super::{FAMILIES, Hops, Options, Route, Text, digit, numbered, of_family};

pub(super) fn routes(text: &mut Text, routes: &[Route], options: &Options) {
    for family in FAMILIES {
        text.line(format_args!("protocol static weir_steer{0} {{\n  ipv{0};", digit(family)));
        for Route { cell, hops, about } in of_family(routes, family) {
            text.line(format_args!("  # {about}\n  route {}{};", cell.dst, via(hops, options)));
        }
        text.line("}");
    }
}

/// FlowSpec has no weights, so each set of next hops is a route target whose table has one route.
pub(super) fn flowspec(text: &mut Text, routes: &[Route], options: &Options) {
    let asn = options.asn;
    let is_short = asn <= u16::MAX.into();
    let targets =
        numbered(routes.iter().map(|route| route.hops.clone()), if is_short { 1 << 30 } else { 0xffff });
    for family in FAMILIES {
        let v = digit(family);
        text.line(format_args!("vpn{v} table weir_targets{v};"));
        text.line(format_args!("protocol static weir_target{v} {{\n  vpn{v} {{ table weir_targets{v}; }};"));
        for (hops, target) in targets.iter().filter(|(hops, _)| hops[0].0.family == family) {
            let (all, via) = (Prefix::all(family), via(hops, options));
            let community = format!("bgp_ext_community.add((rt, {asn}, {target}));");
            text.line(format_args!("  route {asn}:{target} {all}{via} {{ {community} }};"));
        }
        text.line(format_args!("}}\nflow{v} table weir_flows{v};"));
        text.line(format_args!("protocol static weir_flow{v} {{\n  flow{v} {{ table weir_flows{v}; }};"));
        for Route { cell, hops, about } in of_family(routes, family) {
            // The two forms of rt-redirect in RFC 8955, section 7.4.
            let (high, low) = match is_short {
                true => (0x8008_0000 | asn, targets[hops]),
                false => (0x8208_0000 | asn >> 16, asn << 16 | targets[hops]),
            };
            let src = if cell.has_source() { format!(" src {};", cell.src) } else { String::new() };
            let community = format!("bgp_ext_community.add((generic, {high:#x}, {low}));");
            text.line(format_args!(
                "  # {about}\n  route flow{v} {{ dst {};{src} }} {{ {community} }};",
                cell.dst
            ));
        }
        text.line("}");
    }
}

fn via(hops: &Hops, options: &Options) -> String {
    let bfd = if options.bfd { " bfd" } else { "" };
    hops.iter().map(|(hop, weight)| format!(" via {hop} weight {weight}{bfd}")).collect()
}

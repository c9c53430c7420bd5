use weir_filter::PrefixSet;
use weir_flowspec::import::{Converted, Importer, Shown, convert};

use crate::own;

const DISCARD: &str = "(generic, 0x80060000, 0x0)";
const GOES_ON: &str = "(generic, 0x80070000, 0x1)";
const REDIRECT: &str = "(generic, 0x8008fbf4, 0x1)";
const ALL: &str = "dst 203.0.113.0/24;";

fn converted(routes: &[(&str, &str)], max_rules: usize) -> Converted {
    let shown = |(flow, communities): &(&str, &str)| Shown {
        flow: format!("flow{} {{ {flow} }}", if flow.contains(':') { 6 } else { 4 }),
        attributes: format!("BGP.ext_community: {communities}"),
    };
    convert(&Vec::from_iter(routes.iter().map(shown)), &PrefixSet::new(own()), max_rules)
}

#[test]
fn actions_become_verbs() {
    for (communities, verb) in [
        ("(rt, 1, 2)", "allow"),
        ("(generic, 0x8006fbf4, 0xbf800000)", "drop"),
        ("(generic, 0x80060000, 0x447a0000)", "limit 8000bit"),
        ("(generic, 0x800c0000, 0x3f000000) (generic, 0x80070000, 0x2)", "limit 1pps"),
        (&format!("{DISCARD} {GOES_ON}"), "drop"),
    ] {
        assert_eq!(
            converted(&[(ALL, communities)], 9).rules,
            [format!("{verb} dst 203.0.113.0/24 # flowspec")]
        );
    }
    let passed_over = converted(&[(ALL, GOES_ON)], 9);
    assert!(passed_over.rules.is_empty() && passed_over.reports.is_empty());
}

/// A route without an action would become an `allow`.
#[test]
fn actions_are_also_found_under_the_names_of_bird_3() {
    let convert = |attributes: &str| {
        let shown = Shown { flow: format!("flow4 {{ {ALL} }}"), attributes: attributes.into() };
        convert(&[shown], &PrefixSet::new(own()), 9)
    };
    let discard = convert(&format!("source: BGP\nbgp_ext_community: {DISCARD}"));
    assert_eq!(discard.rules, ["drop dst 203.0.113.0/24 # flowspec"]);
    for redirect in ["bgp_unknown_0x19: 00 0d", "BGP.19 [t]: 00 0d"].map(convert) {
        assert!(redirect.rules.is_empty() && redirect.reports[0].cause.contains("IPv6 extended community"));
    }
}

#[test]
fn what_no_rule_expresses_is_refused_with_its_cause() {
    const RATE: &str = "(generic, 0x80060000, 0x447a0000)";
    for (flow, communities, cause) in [
        ("dst 203.0.112.0/23;", DISCARD, "not within"),
        ("dst 192.0.2.1/32;", DISCARD, "not within"),
        ("src 203.0.113.0/24;", DISCARD, "no destination"),
        ("dst 2001:db8:1::/48 offset 16;", DISCARD, "offset"),
        ("dst 2001:db8:1::/48; src ::1/128 offset 64;", DISCARD, "offset"),
        ("dst 2001:db8:1::/48; label 5;", DISCARD, "flow label"),
        ("dst 203.0.113.0/24; dport 1,2,3 ...", DISCARD, "too long"),
        ("dst 203.0.113.0/24; colour 7;", DISCARD, "colour"),
        ("dst 203.0.113.0/24; tcp flags 0x1000/0x1000;", DISCARD, "data offset"),
        ("dst 203.0.113.0/24; proto 132; dport 9;", DISCARD, "no packet"),
        ("dst 203.0.113.0/24; fragment !is_fragment || last_fragment;", RATE, "2 rules"),
        (ALL, REDIRECT, "redirect"),
        (ALL, "(generic, 0x80090000, 0x2e)", "marking"),
        (ALL, "(generic, 0x80990000, 0x0)", "the action"),
        (ALL, "(generic, 0x80060000, 0x7fc00000)", "no number"),
        (ALL, &format!("{RATE} (generic, 0x800c0000, 0x447a0000)"), "one rate"),
        (ALL, &format!("{RATE} {GOES_ON}"), "later rules"),
    ] {
        let Converted { rules, reports } = converted(&[(flow, communities)], 9);
        assert!(rules.is_empty() && reports[0].cause.contains(cause), "{flow}: {rules:?} {reports:?}");
    }
}

#[test]
fn a_refused_route_keeps_its_packets_from_later_routes() {
    let routes = [(ALL, DISCARD), ("dst 203.0.113.0/25;", REDIRECT), ("dst 203.0.113.1/32;", DISCARD)];
    let Converted { rules, reports } = converted(&routes, 9);
    assert_eq!(rules, ["drop dst 203.0.113.1/32 # flowspec", "drop dst 203.0.113.128/25 # flowspec"]);
    assert!(reports[1].cause.starts_with("narrowed"));

    let Converted { rules, reports } = converted(&[(ALL, DISCARD), ("dst 203.0.113.1/32;", "")], 1);
    assert_eq!(rules, ["allow dst 203.0.113.1/32 # flowspec"]);
    assert!(reports[0].cause.contains("more than 1 rules"));
}

#[test]
fn refused_routes_cannot_pile_up_beyond_the_budget() {
    let flows = Vec::from_iter((0..1000).map(|port| format!("{ALL} dport {port}; tcp flags 0x800/0x800;")));
    let reports = converted(&Vec::from_iter(flows.iter().map(|flow| (&**flow, REDIRECT))), 9).reports;
    assert_eq!(reports.len(), 1000);
    assert!(!reports[200].cause.contains("steps of work") && reports[400].cause.contains("steps of work"));
}

#[test]
fn bad_options_are_named() {
    for (session, lifetime, max_rules, cause) in [
        ("shop", "1h", 1, "TENANT=PROTOCOL"),
        ("shop=a'\ndown", "1h", 1, "no protocol's name"),
        ("shop=a", "1s", 1, "--for"),
        ("shop=a", "1h", 0, "--max-rules"),
    ] {
        let error = Importer::new("unused".into(), &[session.into()], lifetime, max_rules).err().unwrap();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

//! Exports from a control server.

use weir_control::api::{Contract, Exemption};
use weir_flowspec::export::{Choice, Limits, from_gate};

use crate::rig::Gate;

const SHOP: Option<&str> = Some("shop");

/// Each route's addresses, and the reports.
fn exported(gate: &Gate, choice: &Choice) -> (String, String) {
    let export = from_gate(&gate.client(), choice, Limits::DEFAULT).unwrap();
    let routes = export
        .routes
        .keys()
        .map(|flow| flow.src.map_or(String::new(), |src| format!("{src}>")) + &flow.dst.to_string());
    (
        Vec::from_iter(routes).join(" "),
        Vec::from_iter(export.reports.iter().map(ToString::to_string)).join("\n"),
    )
}

#[test]
fn the_options_choose_the_rules() {
    let gate = Gate::start();
    {
        let mut state = gate.state.lock();
        state.add(SHOP, "drop dst 203.0.113.1 src @Bots");
        state.add(SHOP, "drop dst 203.0.113.3 # flowspec");
        state.add(SHOP, "drop dst 203.0.113.5 # incident 4").last = true;
        state.add(Some("Bank"), "drop proto gre");
        state.file_rules.push("drop dst 203.0.113.7");
    }
    let shop = || Choice { tenants: vec!["SHOP".into()], ..Choice::default() };
    let listed = "10.0.0.1/32>203.0.113.1/32 10.0.0.9/32>203.0.113.1/32";
    for (choice, routes) in [
        (Choice::default(), format!("192.0.2.0/24 {listed} 203.0.113.5/32")),
        (Choice { with_file_rules: true, ..shop() }, format!("{listed} 203.0.113.5/32 203.0.113.7/32")),
        (Choice { with_imported: true, ..shop() }, format!("{listed} 203.0.113.3/32 203.0.113.5/32")),
        (Choice { only_detected: true, ..Choice::default() }, "203.0.113.5/32".into()),
    ] {
        assert_eq!(exported(&gate, &choice), (routes, String::new()));
    }
    let unknown = Choice { tenants: vec!["zoo".into()], ..Choice::default() };
    assert!(
        from_gate(&gate.client(), &unknown, Limits::DEFAULT).unwrap_err().to_string().contains("no tenant")
    );
}

#[test]
fn a_rule_that_the_gate_has_left_out_is_not_exported() {
    let gate = Gate::start();
    gate.state.lock().add(SHOP, "drop dst 203.0.113.1").left_out = true;
    let (routes, reports) = exported(&gate, &Choice::default());
    assert!(routes.is_empty() && reports.contains("not in force"), "{routes}: {reports}");
}

#[test]
fn a_rule_gives_way_to_all_that_the_gate_applies_before_it() {
    let (gate, all) = (Gate::start(), &Choice::default());
    {
        let mut state = gate.state.lock();
        state.add(SHOP, "drop dst 203.0.113.0/24").last = true;
        state.add(SHOP, "allow dst 203.0.113.128/26 # flowspec");
        state.add(None, "allow dst 203.0.113.0/25");
        state.file_rules.push("allow dst 203.0.113.192/27");
    }
    assert_eq!(exported(&gate, all), ("203.0.113.224/27".into(), String::new()));

    let exempt = |prefix: &str, tenant: Option<&str>| {
        let exemption =
            Exemption { prefix: prefix.into(), tenant: tenant.map(Into::into), expires_in_ms: None };
        gate.state.lock().exemptions.push(exemption);
    };
    exempt("0.0.0.0/1", None);
    exempt("128.0.0.0/2", SHOP);
    exempt("192.0.0.0/2", Some("Bank"));
    assert_eq!(exported(&gate, all).0, "192.0.0.0/2>203.0.113.224/27");

    gate.state.lock().file_rules.push("allow dst 203.0.113.224/28 src @friends.txt");
    let (routes, reports) = exported(&gate, all);
    assert_eq!(routes, "192.0.0.0/2>203.0.113.240/28");
    assert_eq!(
        reports,
        "rule 1: exported in part: line 2 of shop's file comes before it, and its list is a file on the gate"
    );

    gate.state.lock().file_rules_unseen = 1;
    assert_eq!(exported(&gate, all).0, "");
}

#[test]
fn a_tenant_in_monitor_mode_or_under_contract_gets_no_routes_even_from_the_nodes_rules() {
    let gate = Gate::start();
    gate.state.lock().add(None, "drop proto gre");
    gate.state.lock().monitor = true;
    let (routes, reports) = exported(&gate, &Choice::default());
    assert!(routes == "192.0.2.0/24" && reports.contains("monitor mode"), "{routes} {reports}");

    gate.state.lock().contracts.push(Contract {
        tenant: "Bank".into(),
        state: "in_force".into(),
        rules_version: 1,
        digest: String::new(),
        since_ms: None,
        stateless: false,
        neighbours: Vec::new(),
        rules: None,
    });
    let (routes, reports) = exported(&gate, &Choice::default());
    assert!(routes.is_empty() && reports.contains("contract"), "{routes} {reports}");
}

#[test]
fn a_tenants_token_cannot_export() {
    let gate = Gate::start();
    let error = from_gate(&gate.tenants_client(), &Choice::default(), Limits::DEFAULT).unwrap_err();
    assert!(error.to_string().contains("--read-only"), "{error}");
}

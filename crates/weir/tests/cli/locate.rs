//! `weir audit locate`: its plan, and what it refuses before it would reach BIRD.

use serde_json::json;
use weir_audit::Side;
use weir_contract::Finding;

use crate::desk::Desk;

const LOCATE: &str = "audit locate --include avoid.conf --bird-socket bird.ctl";
const ENDS: &str = "--asn 64510 --host-asn AS64500 --prefix 203.0.113.0/24";

fn finding(tenant: &str, side: Side) -> String {
    let finding = Finding { at_ms: 1_798_219_320_000, ..Finding::unaudited(tenant, side, 179_821_930, "") };
    format!("{}\r\n\n", json!(finding))
}

#[test]
fn without_apply_it_prints_the_plan_for_an_as_path_and_writes_nothing() {
    let desk = Desk::new();
    let line = format!("{LOCATE} {ENDS} --keep --json --as-path");
    let plan = desk.weir_with_words(&line, "64500 as64501 64501 4200000000 64510 64510").json();
    assert_eq!(plan["announcements"], json!([[64510, 64501, 64510], [64510, 4_200_000_000u32, 64510]]));
    let text = desk.weir(&format!("{LOCATE} {ENDS} --via 64501,64502")).succeeded().stdout.clone();
    assert!(text.contains("64510 64502 64510 avoids AS64502") && text.contains("/avoid.conf\";"), "{text}");
    assert_eq!(desk.path("").read_dir().unwrap().count(), 0);
}

#[test]
fn a_path_that_cannot_be_searched_and_text_that_bird_would_act_on_are_refused() {
    let (desk, many) = (Desk::new(), (1..=17).map(|asn| asn.to_string()).collect::<Vec<_>>().join(","));
    for (option, value, cause) in [
        ("--as-path", "64510 64501 64500", "must end in AS64510"),
        ("--as-path", "64500 64510", "no AS lies between"),
        ("--as-path", "64501 {64502} 64510", "`{64502}` is not a network's AS number"),
        ("--via", "64501,64502,64501", "AS64501 is in the path twice"),
        ("--via", "64500", "an end of the path"),
        ("--via", "0", "not a network's AS number"),
        ("--via", "1); reject", "not a network's AS number"),
        ("--via", &many, "at most 16"),
        ("--via 1 --prefix", "192.0.2.0/24 then reject", "prefix length"),
        ("--via 1 --settle", "2h", "the most is 1h"),
    ] {
        desk.weir_with_words(&format!("{LOCATE} {ENDS} {option}"), value).refused(&[cause]);
    }
    for name in ["a\"; include \"b", "*.conf", "a\nb"] {
        desk.weir_with_words(&format!("audit locate {ENDS} --via 1 --include"), name)
            .refused(&["cannot include"]);
    }
}

#[test]
fn findings_that_are_not_one_tenants_and_files_that_are_not_its_own_are_refused() {
    let (desk, own) = (Desk::new(), finding("shop", Side::Tenant));
    let apply = format!("{LOCATE} {ENDS} --via 64501 --findings found --apply");
    let both = own.clone() + &finding("blog", Side::Tenant);
    for (findings, options, cause) in [
        ("", "", "found: no finding yet"),
        ("\nround 1 clean\n", "", "found: the line at byte 1 is no finding"),
        (&finding("shop", Side::Neighbour), "", "a neighbour's findings"),
        (&both, "", "`shop` and `blog`: give --tenant"),
        (&own, "--silence 10s", "longer than the audit's round of 10s"),
        (&format!("\u{feff}{both}{{\"tena"), "--tenant SHOP", "avoid.conf does not exist"),
    ] {
        desk.write("found", findings);
        desk.weir(&format!("{apply} {options}")).refused(&[cause]);
    }
    desk.write("found", own);
    for (content, line, cause) in [
        ("router id 1;\n", &apply, "did not write this file"),
        ("router id 1;\n", &format!("{LOCATE} --restore"), "did not write this file"),
        ("", &apply, "cannot talk to BIRD at bird.ctl"),
    ] {
        desk.write("avoid.conf", content);
        desk.weir(line).refused(&[cause]);
        assert_eq!(desk.read("avoid.conf"), content);
    }
}

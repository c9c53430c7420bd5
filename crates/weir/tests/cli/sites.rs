//! `weir sites`, on an internet of six networks.

use serde_json::json;

use crate::desk::Desk;

const DATA: &str = "--as-rel rel --ixs ixs --ix-asns members";

/// AS1 buys from AS2, which peers with AS3 at exchange 10. AS4 and AS5 buy from AS3, the first at exchange 20.
/// AS6 has only a peer that gives it no route.
fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("rel", "# serial 1\n2|1|-1\n2|3|0\n3|4|-1\n3|5|-1\n6|5|0\n");
    let listed = [(10, "<script>", "Europe"), (20, "South", "Latin America")];
    let listed =
        listed.map(|(id, name, region)| json!({"ix_id": id, "name": name, "region": region}).to_string());
    desk.write("ixs", listed.join("\n"));
    let members =
        [(10, 2), (10, 3), (20, 3), (20, 4)].map(|(id, asn)| json!({"ix_id": id, "asn": asn}).to_string());
    desk.write("members", members.join("\r\n"));
    desk.write("bots.csv", "\u{feff}ASN;Weight\r\n1;50\r\n2;2\r\n4;2\r\n5;4\r\n6;9\r\n99;1\r\n");
    desk
}

#[test]
fn coverage_counts_only_outside_sources_with_a_route() {
    let desk = desk();
    for (choice, coverage) in [("--ix 20", 0.25), ("--ix 10,20,10", 0.75), ("--top 1", 0.75)] {
        let run =
            desk.weir(&format!("sites coverage {DATA} --sources bots.csv --victim AS1 {choice} --json"));
        let answer = run.said(&["AS99", "no route to AS1 for 2 of 5"]).json();
        assert_eq!((&answer["coverage"], &answer["unrouted_weight"]), (&json!(coverage), &json!(10.0)));
    }
}

#[test]
fn what_is_unknown_is_named() {
    let desk = desk();
    let run = |rest: &str| desk.weir(&format!("sites {rest} {DATA} --sources bots.csv"));
    run("coverage --victim 77 --ix 10").refused(&["AS77 is not in rel"]);
    run("coverage --victim 1 --ix 10,11").refused(&["exchange 11 is not in ixs"]);
    run("plan --victim 1 --plot bots.csv").refused(&["overwrite"]);
    desk.write("prices.csv", "ix,price\n12,100\n");
    run("plan --victim 1 --prices prices.csv").refused(&["prices.csv:2", "exchange 12"]);
    desk.write("members", "{\"ix_id\": 10, \"asn\": 2}\n{\"ix_id\": 10}\n");
    run("study").refused(&["members:2", "asn"]);
}

#[test]
fn a_capture_weighs_its_sources_by_their_bytes() {
    let (desk, mut capture) = (desk(), Vec::new());
    capture.extend([0xa1b2_c3d4, 0x0004_0002, 0, 0, 65535, 101].map(u32::to_le_bytes).concat());
    for (host, length) in [(4, 300), (5, 100)] {
        capture.extend([0, 0, length, length].map(u32::to_le_bytes).concat());
        let packet = etherparse::PacketBuilder::ipv4([192, 0, 2, host], [198, 51, 100, 1], 64).udp(1, 2);
        packet.write(&mut capture, &vec![0; length as usize - 28]).unwrap();
    }
    desk.write("attack", capture);
    desk.write("origins", "192.0.2.4\t32\t4\n192.0.2.0\t24\t5\n");
    let line = format!("sites coverage {DATA} --sources attack --victim 1 --ix 20 --json");
    desk.weir(&line).refused(&["--prefix-to-as"]);
    assert_eq!(desk.weir(&format!("{line} --prefix-to-as origins")).json()["coverage"], 0.75);
}

#[test]
fn a_plan_keeps_to_its_budget_and_plots_names_as_text() {
    let desk = desk();
    let plan =
        |rest| desk.weir(&format!("sites plan {DATA} --sources bots.csv --victim 1 --json {rest}")).json();
    let best = plan("--attack 200gbit --plot plan.svg");
    assert_eq!(
        (&best["coverage"], &best["gates"], &best["yearly_cost"]),
        (&json!(0.75), &json!(15), &json!(90_000.0))
    );
    assert!(desk.read("plan.svg").contains("&lt;script&gt;"));
    desk.write("prices.csv", "20,1000\n");
    assert_eq!(plan("--budget 50k --prices prices.csv")["sites"][0]["ix_id"], 20);
    assert_eq!(plan("--have 20")["sites"][1]["gain"], 0.5);
    let poor = plan("--budget 1");
    assert_eq!((&poor["sites"], &poor["too_dear"]["ix_id"]), (&json!([]), &json!(10)));
}

#[test]
fn a_study_has_a_panel_for_each_set_of_sources() {
    let desk = desk();
    desk.write("more.csv", "4,1\n");
    let run =
        desk.weir(&format!("sites study {DATA} --sources bots.csv --sources more.csv --plot s.svg --json"));
    let study = run.said(&["only 3 stub networks"]).json();
    assert_eq!(
        (&study["panels"][0]["victims"], &study["panels"][1]["top"][0]["median"]),
        (&json!(3), &json!(1.0))
    );
    assert!(["bots.csv", "more.csv"].iter().all(|name| desk.read("s.svg").contains(name)));
}

#[test]
fn the_default_prices_are_the_papers() {
    let cost = |rest| Desk::new().weir(&format!("sites cost {rest} --json")).json();
    let large = cost("--attack 2.3tbit");
    assert_eq!((&large["sites"], &large["yearly_cost"]), (&json!(23), &json!(1_380_000.0)));
    assert_eq!(cost("--sites 23 --shared-by 20")["yearly_cost"], 69_000.0);
    assert_eq!(cost("--attack 20gbit")["yearly_cost"], 12_000.0);
    assert_eq!(cost("--attack 500gbit")["hardware_cost"], 100_000.0);
}

//! `[bgp]`, and `weir bird-config` against BIRD's own parser.

use std::process::Command;

use crate::desk::Desk;

fn config(bgp: &str, tenants: &[(&str, &str)]) -> String {
    let tenant =
        |(name, more): &(&str, &str)| format!("[[tenant]]\nname = '{name}'\nlink = '1gbit'\n{more}\n");
    format!("[network]\nfront = ['eth0']\n{bgp}\n{}", tenants.iter().map(tenant).collect::<String>())
}

#[test]
fn bird_accepts_the_manuals_example_with_what_is_printed_and_no_name_gets_into_it() {
    let manual = include_str!("../../../../docs/bgp.md");
    let example =
        manual.split("```bird").nth(1).unwrap().split("```").next().unwrap().replace("/etc/bird/", "");
    let quiet = ("quiet", "prefixes = ['198.51.100.0/24']\nannounce = false");
    for prefixes in ["'203.0.113.0/24', '203.0.113.128/25', '2001:db8::/48'", "'203.0.113.7'", "'::/0'"] {
        let desk = Desk::new();
        desk.write(
            "weir.toml",
            config("[bgp]\ntable = 70000", &[("protocol", &format!("prefixes = [{prefixes}]")), quiet]),
        );
        let printed = desk.weir("bird-config --json").json()["config"].as_str().unwrap().to_owned();
        assert!(
            printed.contains("kernel table 70000;")
                && !printed.contains("198.51.100")
                && !printed.contains("quiet")
        );
        desk.write("weir.conf", printed);
        desk.write("bird.conf", &example);
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
        let parsed =
            Command::new("bird").env("PATH", path).arg("-p").arg("-c").arg(desk.path("bird.conf")).output();
        let parsed = parsed.expect("this test needs the package bird2");
        assert!(parsed.status.success(), "{parsed:?}");
    }
}

#[test]
fn a_configuration_that_would_loop_or_cannot_announce_is_refused_with_its_line() {
    let one = "prefixes = ['203.0.113.0/24']";
    let many: Vec<_> = (0..=8192).map(|n| format!("2001:db8:{n:x}::/48")).collect();
    for (bgp, tenant, cause) in [
        ("route_table = 87\n[bgp]", one, "weir.toml:4: table 87 is also `route_table`"),
        ("route_table = 9\n[bgp]\ntable = 254", one, "weir.toml:5: table 254 is the kernel's own"),
        ("[bgp]\nlease = '1s'", one, "is not from 2s to 1h"),
        ("", &format!("{one}\nannounce = true"), "weir.toml:8: this needs a [bgp] table"),
        ("", one, "weir.toml: nothing is announced"),
        ("[bgp]", &format!("prefixes = {many:?}"), "at most 8192 prefixes can be announced"),
    ] {
        let desk = Desk::new();
        desk.write("weir.toml", config(bgp, &[("web", tenant)]));
        desk.weir("bird-config").refused(&[cause]);
    }
}

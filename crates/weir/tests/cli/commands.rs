//! `init`, `keygen` and `check`, and mistakes in calling any command.

use std::os::unix::fs::PermissionsExt;

use crate::desk::Desk;

const CONFIG: &str = r#"[network]
front = ["absent0"]

[[tenant]]
name = "shop"
prefixes = ["198.18.0.0/24"]
link = "10mbit"
rules = "shop.rules"

[[tenant.policy]]
rate = "1mbit"
"#;

fn configured(config: &str, rules: &str) -> Desk {
    let desk = Desk::new();
    desk.write("weir.toml", config);
    desk.write("shop.rules", rules);
    desk
}

#[test]
fn help_names_every_command() {
    let run = Desk::new().weir("--help");
    for command in ["init", "keygen", "check", "run", "replay", "demo", "bench"] {
        assert!(run.succeeded().stdout.contains(&format!("\n  {command} ")), "{command}");
    }
}

#[test]
fn an_unknown_key_is_answered_with_all_that_a_tenant_has() {
    let desk = configured(&CONFIG.replace("rules =", "the_file_with_the_rules ="), "");
    desk.weir("check").refused(&["weir.toml:8", "one of: name, prefixes", "capacity, policy"]);
}

#[test]
fn bad_usage_has_status_2() {
    let desk = Desk::new();
    desk.weir("").refused(&["Usage"]);
    desk.weir("chekc").refused(&["chekc"]);
    desk.weir("replay --json").refused(&["<CAPTURE>"]);
    desk.weir("check --loud").refused(&["--loud"]);
}

#[test]
fn no_error_steers_the_terminal() {
    let said = Desk::new().weir("ctl status --socket a\x1b[2Jb").stderr;
    assert!(said.contains("a[2Jb"), "{said:?}");
}

#[test]
fn a_missing_file_is_named() {
    for command in ["check", "run", "replay", "replay - --rules", "replay - --config"] {
        Desk::new().weir(&format!("{command} absent.file --json")).refused(&["absent.file", "No such file"]);
    }
}

#[test]
fn init_writes_a_configuration_that_check_accepts() {
    let desk = Desk::new();
    assert_eq!(desk.weir("init --json").json()["file"], "weir.toml");
    assert_eq!(desk.weir("check --json").json()["tenants"], 1);
    assert_eq!(desk.weir("init -").succeeded().stdout, desk.read("weir.toml"));
}

#[test]
fn init_and_keygen_never_replace_a_file() {
    let desk = Desk::new();
    desk.write("precious", "mine");
    desk.weir("init precious").refused(&["precious", "exists"]);
    desk.weir("keygen precious").refused(&["precious", "exists"]);
    assert_eq!(desk.read("precious"), "mine");
}

#[test]
fn each_key_is_new_private_and_not_printed() {
    let desk = Desk::new();
    let runs = ["keygen a.key", "keygen b.key"].map(|line| desk.weir(line));
    assert_ne!(desk.read("a.key"), desk.read("b.key"));
    assert_eq!(desk.path("a.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!format!("{:?}", runs[0].succeeded()).contains(desk.read("a.key").trim()));
}

#[test]
fn a_tunnel_takes_a_key_from_keygen_and_a_wrong_one_is_not_quoted() {
    let desk = configured(&CONFIG.replace("rules =", "grantor = \"198.19.0.1\"\nkey_file ="), "password");
    let run = desk.weir("check");
    run.refused(&["weir.toml:9:", "shop.rules", "not a key"]);
    assert!(!run.stderr.contains("password"));

    std::fs::remove_file(desk.path("shop.rules")).unwrap();
    desk.weir("keygen shop.rules").succeeded();
    desk.weir("check").succeeded();
}

#[test]
fn a_wrong_configuration_names_file_line_and_cause() {
    for (right, wrong, place, cause) in [
        ("link =", "lnik =", "weir.toml:7:", "lnik"),
        ("10mbit", "fast", "weir.toml:7:", "fast"),
        ("0.0/24", "0.0/33", "weir.toml:6:", "0 to 32"),
        ("0.0/24", "0.9/24", "weir.toml:6:", "host bits"),
        ("\"shop\"", "7", "weir.toml:5:", "quotes"),
        ("shop.rules", "absent.rules", "weir.toml:8:", "absent.rules"),
        ("rate = \"1mbit\"", "match = \"dport 70000\"", "weir.toml:11:", "70000"),
    ] {
        configured(&CONFIG.replace(right, wrong), "").weir("check --json").refused(&[place, cause]);
    }
}

#[test]
fn a_wrong_rule_or_list_names_file_line_and_cause() {
    configured(CONFIG, "# first\n\ndrop prot udp\n").weir("check").refused(&["shop.rules:3:", "prot"]);

    let desk = configured(CONFIG, "drop src @lists/bad.txt\n");
    desk.write("lists/bad.txt", "198.19.0.0/24\n198.19.300.0/24\n");
    desk.weir("check").refused(&["bad.txt:2:", "198.19.300.0"]);
}

#[test]
fn doubtful_rules_and_lists_get_warnings() {
    let desk = configured(CONFIG, "drop proto icmp dport 80\ndrop src @empty.txt\ndrop src @own.txt\n");
    desk.write("empty.txt", "# nothing yet\n");
    desk.write("own.txt", "198.18.0.0/15\n");
    let run = desk.weir("check --json");
    assert_eq!(run.json()["rules"], 3);
    run.said(&["warning: shop.rules:1:", "empty.txt", "own.txt", "198.18.0.0/24"]);
}

#[test]
fn a_warning_fails_only_a_strict_check() {
    let desk = configured(CONFIG, "");
    desk.weir("check").succeeded().said(&["warning", "absent0"]);
    assert_eq!(desk.weir("check --strict").status, Some(1));
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let rules = "drop proto udp sport 19\nallow\n";
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let [clean, saved] = [configured(CONFIG, rules), configured(&windows(CONFIG), &windows(rules))];
    assert_eq!(saved.weir("check --json").json(), clean.weir("check --json").json());
}

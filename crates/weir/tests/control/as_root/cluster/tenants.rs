use super::super::rig::{config, eventually, many};
use super::{Pair, actions, overview, problems, start};

#[test]
#[ignore = "needs root"]
fn an_import_moves_a_stopped_nodes_tenants_files_and_state_once() {
    let pair = Pair::apart();
    let [a, b] = &pair.rigs;
    a.write("weir.toml", &config("").replacen("set_dscp = true", "rules = 'own.rules'", 1));
    a.write("own.rules", "drop src @own.txt\n");
    a.write("own.txt", &a.client().replace(' ', "\n"));
    let alone = a.start();
    a.json(&format!("feed add ids {} --tenant six", a.client()));
    a.json("token create own --read-only");
    pair.import().refused("another process is using this state: stop it");
    alone.stop().unwrap();
    pair.import().text();
    pair.import().refused("etcd holds a cluster under /weir already");

    let _member = start(b);
    assert_eq!(b.reaches(), [false; 2]);
    assert_eq!(actions(b), ["feed add", "token create", "cluster import"]);
    assert_eq!(b.json("token list")["tokens"][0]["name"], "own");
    b.write("bgp.toml", &format!("{}[bgp]\n", String::from_utf8(b.read("member.toml")).unwrap()));
    assert!(b.weir("bird-config /run/bgp.toml", "").text().contains("198.18.2.0/24"));
}

#[test]
#[ignore = "needs root"]
fn new_tenants_reach_every_member_and_one_that_cannot_take_them_says_so_and_follows_on() {
    let (pair, [_first, second]) = Pair::running();
    let [a, b] = &pair.rigs;
    let set = |keys: &str| {
        a.write("new.toml", &config("").replacen("set_dscp = true", keys, 1));
        a.ctl("tenants set /run/new.toml")
    };
    a.write("own.rules", "allow dport 1\ndrop dport 70000\n");
    set("rules = 'own.rules'").refused("/run/own.rules:2: ");
    set("key_file = 'none.key'\ngrantor = '198.18.2.9'")
        .refused("(cluster)/tenants.toml:14: /run/none.key: ");
    let lines: String = many(150_000).lines().map(|it| format!("drop src {it}\n")).collect();
    a.write("own.rules", &(lines + "drop proto udp\n"));
    set("rules = 'own.rules'").text();
    pair.settle();
    assert_eq!(pair.reaches(), [[false, true]; 2]);
    assert_eq!(b.explain("").json()["rule"], 150_001);
    b.json("rollback");

    // A key is read on each member, and only the first has this one.
    a.weir("keygen /run/own.key", "").text();
    set("rules_key_file = 'own.key'").text();
    a.json("rule add drop --tenant six");
    pair.settle();
    assert_eq!(pair.reaches(), [[true, false]; 2]);
    let cause = "not in force on this member: (cluster)/tenants.toml:14: /run/own.key: ";
    eventually("the other member knows", || {
        overview(a)["members"][1]["problems"].to_string().contains(cause)
    });
    b.gate().write("own.key", &a.read("own.key")).unwrap();
    b.json("reload");
    assert_eq!(problems(b), "[]");

    assert!(set("key_file = 'own.key'\ngrantor = '198.18.2.9'").stderr.contains("restart"));
    pair.settle();
    assert!(problems(b).contains("a tunnel"), "{}", problems(b));
    drop(second);
    let second = start(b);
    assert_eq!(b.json("tenants")["tenants"][0]["grantor"], "198.18.2.9");

    // A grantor holds the cluster's rules too, and applies none.
    b.json("rule add drop --tenant four");
    let left_out = || b.json("rule list --tenant four")["rules"][0]["left_out"].clone();
    assert_eq!(left_out(), false);
    second.stop().unwrap();
    b.gate().run("ip address add 198.18.2.9/32 dev lo").unwrap();
    let member = String::from_utf8(b.read("member.toml")).unwrap();
    b.write("member.toml", &format!("role = 'grantor'\n{}", member.replace("[admission]\nflows = 1000", "")));
    let _grantor = start(b);
    assert_eq!(left_out(), true);
}

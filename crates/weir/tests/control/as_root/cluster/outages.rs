use super::super::rig::eventually;
use super::{Pair, actions, overview, problems, rules, start};

const AWAY: &str = "etcd cannot be reached, or has no quorum (https://198.18.8.";
const SHARED: [&str; 2] = ["link is divided", "gates=2"];

#[test]
#[ignore = "needs root"]
fn without_etcd_members_keep_their_state_through_a_restart_and_refuse_changes() {
    let (mut pair, [first, mut second]) = Pair::running();
    second.wait_for(&SHARED).unwrap();
    pair.rigs[0].json("rule add drop --tenant four");
    pair.rigs[0].json("rule add drop dport 1 --for 6s");
    pair.settle();
    pair.etcd.freeze(0, true).unwrap();
    let [a, b] = &pair.rigs;
    drop(second);
    let mut second = start(b);
    second.wait_for(&SHARED).unwrap();
    for (rig, change) in
        [(a, "rule add drop"), (b, "feed add ids 198.18.9.9"), (b, "token create t --read-only")]
    {
        rig.ctl(change).refused(&format!("the change is refused: {AWAY}"));
        assert!(problems(rig).contains(AWAY));
    }
    eventually("the rule expires", || [a, b].map(rules) == [1; 2]);
    assert_eq!(pair.reaches(), [[false, true]; 2]);
    b.json("reload");
    assert_eq!(overview(a)["members"].as_array().unwrap().len(), 2);
    first.stop().unwrap();

    pair.etcd.kill(0);
    pair.etcd.revive(&[0]).unwrap();
    let [a, b] = &pair.rigs;
    eventually("etcd is back", || problems(b) == "[]");
    b.json("rule remove 1");
    let _first = start(a);
    assert_eq!(a.reaches(), [true; 2]);
}

#[test]
#[ignore = "needs root"]
fn a_member_that_is_cut_off_undoes_what_was_not_confirmed_and_later_takes_the_clusters_word() {
    let (pair, _daemons) = Pair::running();
    let [a, b] = &pair.rigs;
    let kept = a.json("rule add drop --tenant four --confirm-within 8s")["change"].take();
    b.json("rule add drop --tenant six --confirm-within 8s");
    pair.connect(1, false);
    a.json(&format!("confirm {kept}"));
    eventually("the time is up", || [a, b].map(rules) == [1, 0]);
    pair.connect(1, true);
    pair.settle();
    assert_eq!(pair.reaches(), [[false, true]; 2]);
    assert_eq!(actions(b), ["cluster import", "rule add", "rule add", "confirm", "rollback"]);
}

#[test]
#[ignore = "needs root"]
fn a_new_member_needs_etcd_and_a_name_of_its_own() {
    let pair = Pair::apart();
    pair.import().text();
    let ([a, b], _first) = (&pair.rigs, start(&pair.rigs[0]));
    let own = String::from_utf8(b.read("member.toml")).unwrap();
    b.write("member.toml", &own.replace("'b'", "'A'").replace("20s", "2s"));
    b.weir("run /run/member.toml", "").refused("the cluster has a live member `A` already");
    pair.connect(1, false);
    b.weir("run /run/member.toml", "")
        .refused(&format!("this member has no state yet, and cannot start: {AWAY}"));
    assert_eq!(problems(a), "[]");
}

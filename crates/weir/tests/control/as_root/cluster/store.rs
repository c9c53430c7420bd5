//! Members without a daemon, all on the host that runs etcd.

use std::net::IpAddr;
use std::time::Duration;

use serde_json::{Value, json};
use weir_control::cluster::{self, Cluster, Settings};
use weir_control::store::{Edit, Note, Record, Store};
use weir_control::{Caller, Refusal};
use weir_lab::{Etcd, Host};

use super::super::rig::eventually;

struct Desk {
    host: Host,
    etcd: Etcd,
}

/// Dropping it is like a crash: its lease runs on.
struct Member(Store, Host);

impl Desk {
    fn new(members: u8) -> Self {
        weir_lab::acquire_privileges().unwrap();
        let host = Host::new("etcd").unwrap();
        let places: Vec<_> = (1..=members).map(|n| (&host, IpAddr::from([127, 0, 0, n]))).collect();
        let etcd = Etcd::start(&places).unwrap();
        etcd.admit(&host).unwrap();
        Self { host, etcd }
    }

    fn settings(&self, name: &str, lease_s: u64) -> Settings {
        let [ca_file, certificate_file, key_file] =
            ["ca.pem", "node.pem", "node.key"].map(|it| self.host.path(it));
        let (name, site, prefix) = (name.into(), "ams".into(), "/weir".into());
        let (etcd, lease) = (self.etcd.urls(), Duration::from_secs(lease_s));
        Settings { name, site, etcd, ca_file, certificate_file, key_file, prefix, lease }
    }

    /// It does not keep its lease until it is started.
    fn join(&self, name: &str, lease_s: u64) -> (Member, Vec<Record>) {
        let (settings, path) = (self.settings(name, lease_s), self.host.path(name));
        let (store, records) = self.host.enter(|| Store::join(&path, &settings, "gate", &[])).unwrap();
        (Member(store, self.host.clone()), records)
    }

    fn started(&self, name: &str, lease_s: u64) -> Member {
        let (member, _) = self.join(name, lease_s);
        member.on_host(|| member.cluster().start().unwrap());
        member
    }

    fn ask(&self, path: &str, request: &Value) -> Value {
        let tls = "--cacert /run/ca.pem --cert /run/node.pem --key /run/node.key";
        let line = format!("curl --silent {tls} --data {request} {}/v3/{path}", self.etcd.urls()[0]);
        serde_json::from_str(&self.host.run(&line).unwrap()).unwrap()
    }

    /// Of the keys below `/weir/chunks/`.
    fn chunks(&self) -> Value {
        let range =
            json!({ "key": "L3dlaXIvY2h1bmtzLw==", "range_end": "L3dlaXIvY2h1bmtzMA==", "count_only": true });
        self.ask("kv/range", &range)["count"].take()
    }
}

impl Member {
    fn cluster(&self) -> &std::sync::Arc<Cluster> {
        self.0.cluster().unwrap()
    }

    fn on_host<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.1.enter(|| Ok(work())).unwrap()
    }

    /// Without catching up first.
    fn commit(&self, edit: Edit) -> Result<(), Refusal> {
        let by = Caller::operator("test");
        let note = Note { by: &by, tenant: None, action: "set", detail: edit.key().into() };
        self.on_host(|| self.0.commit(note, "thing", &[edit]))
    }

    fn news(&self) -> Vec<String> {
        let news = self.on_host(|| {
            drop(self.cluster().hold());
            self.0.take_news()
        });
        news.iter().map(|(_, edit)| edit.key().into()).collect()
    }

    fn post(&self, term: &cluster::Term, value: &str) -> Result<(), Refusal> {
        self.on_host(|| self.cluster().post(term, "plan", value))
    }

    fn elected(&self) -> cluster::Term {
        let mut term = None;
        self.cluster().stand();
        eventually("it is elected", || {
            term = self.cluster().term();
            term.is_some()
        });
        term.unwrap()
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.cluster().leave();
    }
}

fn put(key: &str, value: &str) -> Edit {
    Edit::Put { key: key.into(), value: value.into(), expires_ms: None }
}

#[test]
#[ignore = "needs root"]
fn a_deposed_placers_writes_are_rejected_and_posts_last_without_etcd() {
    let mut desk = Desk::new(1);
    let (a, b, large) = (desk.started("a", 60), desk.started("b", 60), "é".repeat(1 << 20));
    let old = a.elected();
    a.post(&old, &large).unwrap();
    b.cluster().stand();
    eventually("it is mirrored", || b.cluster().posted("plan").as_deref() == Some(&large));
    assert_eq!((b.cluster().term(), desk.chunks()), (None, json!("4")));

    // The first member still takes itself for the placer when etcd has ended its term.
    desk.ask("kv/deleterange", &json!({ "key": "L3dlaXIvbm93L3BsYWNlcg==" }));
    let mut new = None;
    eventually("a new term begins", || {
        new = [&a, &b].into_iter().find_map(|it| Some((it, it.cluster().term().filter(|term| *term > old)?)));
        new.is_some()
    });
    for late in ["small", &large] {
        assert!(a.post(&old, late).unwrap_err().error.contains("no longer the placer"));
    }
    let (placer, term) = new.unwrap();
    placer.post(&term, "new").unwrap();
    eventually("it is mirrored", || {
        [&a, &b].iter().all(|it| it.cluster().posted("plan").as_deref() == Some("new"))
    });
    assert_eq!(desk.chunks(), Value::Null);

    b.on_host(|| b.0.tend_mirror());
    drop(b);
    desk.etcd.kill(0);
    assert_eq!(desk.join("b", 60).0.cluster().posted("plan").as_deref(), Some("new"));
}

#[test]
#[ignore = "needs root"]
fn a_lost_placer_is_replaced_when_its_lease_ends_and_a_restarted_one_at_once() {
    let desk = Desk::new(1);
    let (a, b) = (desk.started("a", 2), desk.started("b", 60));
    let first = a.elected();
    drop(a);
    let second = b.elected();
    b.cluster().set_status("load", json!(7));
    let is_alone =
        |all: &[cluster::Member]| matches!(all, [only] if only.status.get("load") == Some(&json!(7)));
    eventually("the first is gone", || is_alone(&b.cluster().members()));
    drop(b);
    assert!(first < second && second < desk.started("b", 60).elected());
}

#[test]
#[ignore = "needs root"]
fn a_member_that_was_away_catches_up_after_the_log_was_cut() {
    let desk = Desk::new(1);
    let (a, (b, _), large) = (desk.started("a", 60), desk.join("b", 60), "x".repeat(3 << 20));
    for edit in [put("same", "1"), put("gone", &large), put("count", "0")] {
        a.commit(edit).unwrap();
    }
    assert!(b.commit(put("stale", "1")).unwrap_err().error.contains("another member has made a change"));
    assert_eq!(b.news(), ["same", "gone", "count"]);
    a.commit(Edit::Delete { key: "gone".into() }).unwrap();
    // The second snapshot replaces the changes before the first.
    let oldest = json!({ "key": "L3dlaXIvbG9nLzAwMDAwMDAwMDAwMDAwMDAwMDA0" });
    let mut count = 0;
    while desk.ask("kv/range", &oldest)["count"] == "1" {
        assert!(count < 5000, "the log is never cut");
        (count..count + 64).for_each(|n| a.commit(put("count", &n.to_string())).unwrap());
        count += 64;
    }
    let mut news = b.news();
    news.dedup();
    assert_eq!(news, ["gone", "count"]);
    assert_eq!(b.0.history(None, 10_000), a.0.history(None, 10_000));
    assert_eq!(desk.chunks(), "1");
    let early = json!({ "key": "AA==", "revision": 2 });
    eventually("etcd is compacted", || desk.ask("kv/range", &early)["code"] == 11);

    drop(b);
    for name in ["b", "new"] {
        let records: Vec<_> = desk.join(name, 60).1.into_iter().map(|it| (it.key, it.value)).collect();
        assert_eq!(records, [("count".into(), (count - 1).to_string()), ("same".into(), "1".into())]);
    }
}

#[test]
#[ignore = "needs root"]
fn changes_outlast_one_member_of_etcd_and_one_that_was_left_open_is_settled() {
    let mut desk = Desk::new(3);
    let (a, _) = desk.join("a", 60);
    desk.etcd.freeze(0, true).unwrap();
    eventually("another member of etcd answers", || {
        let settings = desk.settings("", 2);
        desk.host.enter(|| cluster::read(&settings)).is_ok()
    });
    a.commit(put("first", &"x".repeat(2 << 20))).unwrap();
    desk.etcd.freeze(1, true).unwrap();
    let open = a.commit(put("open", "1")).unwrap_err();
    assert!(open.error.contains("it is unknown whether the change was made"), "{open}");

    (0..2).for_each(|index| desk.etcd.freeze(index, false).unwrap());
    a.on_host(|| a.cluster().start().unwrap());
    eventually("changes are taken again", || {
        a.news();
        a.commit(put("last", "1")).is_ok()
    });
    let (b, records) = desk.join("b", 60);
    let history = a.0.history(None, 10);
    assert_eq!(history, b.0.history(None, 10));
    let was_made = history.iter().any(|change| change.detail == "open");
    let keys: Vec<_> = records.iter().map(|record| record.key.as_str()).collect();
    assert_eq!(keys, ["first", "last", "open"][..2 + usize::from(was_made)]);
}

#[test]
#[ignore = "needs root"]
fn a_member_with_a_mirror_starts_without_waiting_for_a_quorum_and_says_what_each_of_etcd_lacks() {
    let mut desk = Desk::new(3);
    desk.join("a", 60).0.commit(put("kept", "1")).unwrap();
    (1..3).for_each(|index| desk.etcd.kill(index));
    eventually("the last has no leader", || desk.ask("maintenance/status", &json!({}))["leader"].is_null());
    let (a, records) = desk.join("a", 60);
    let problem = a.cluster().problem().unwrap();
    assert!(desk.etcd.urls().iter().all(|url| problem.contains(url)), "{problem}");
    assert_eq!(records.len(), 1);

    a.on_host(|| a.cluster().start().unwrap());
    desk.etcd.revive(&[1]).unwrap();
    eventually("changes are taken again", || {
        a.news();
        a.commit(put("more", "1")).is_ok()
    });
}

#[test]
#[ignore = "needs root"]
fn a_member_keeps_its_state_when_etcd_has_lost_the_clusters() {
    let desk = Desk::new(1);
    let a = desk.started("a", 60);
    a.commit(put("kept", "1")).unwrap();
    desk.ask("kv/deleterange", &json!({ "key": "AA==", "range_end": "AA==" }));
    desk.join("new", 60).0.commit(put("other", "1")).unwrap();
    eventually("it says so", || {
        a.cluster().problem().is_some_and(|it| it.contains("has lost this cluster's state"))
    });
    assert!(a.news().is_empty() && a.commit(put("more", "1")).is_err());
    drop(a);
    assert_eq!(Vec::from_iter(desk.join("a", 60).1.into_iter().map(|it| it.key)), ["kept"]);
}

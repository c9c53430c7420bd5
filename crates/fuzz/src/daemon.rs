//! Requests to a gate's API, and the records from which it starts.

use std::cell::Cell;
use std::env;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use weir_control::api::{History, Scope};
use weir_control::store::{Edit, Note, Record, Store};
use weir_control::{Caller, Client, Refusal, Tokens};
use weir_node::config::{Config, Purpose};
use weir_node::daemon::detached;

use crate::input::{Folder, explained, join, parts, texts};
use crate::{Parser, Target};

pub const TARGET: Target = Target {
    name: "daemon",
    parsers: &[
        Parser { name: "requests", check: requests, seeds: request_seeds },
        Parser { name: "records", check: records, seeds: record_seeds },
    ],
};

/// Set where the kernel's routes are the fuzzer's own, so that the gate may announce.
const OWN_NETWORK: &str = "WEIR_FUZZ_OWN_NETWORK";
const MAX_REQUESTS: usize = 16;
const INPUTS_IN_A_LIFE: u32 = 50;

/// What reads, extends or undoes each kind of record.
const TOUR: &str = r#"GET /v1/status
    GET /v1/rules
    GET /v1/lists
    GET /v1/exemptions
    GET /v1/undoable
    GET /v1/feeds
    GET /v1/contracts
    GET /v1/rosters
    GET /v1/measures
    GET /v1/tokens
    GET /v1/explain?packet=src+198.19.7.1+dst+198.18.10.1
    POST /v1/rollback
    POST /v1/rules?tenant=shop {"rules":["drop"],"first":true}
    POST /v1/rules {"rules":["drop"],"last":true}
    POST /v1/confirm"#;

/// The daemon must start, and none of its threads may end.
fn with_daemon<T>(folder: &Folder, work: impl FnOnce(Client) -> T) -> T {
    let all = include_str!("../seeds/daemon.toml");
    let plain = all.split("# ---").next().filter(|_| env::var_os(OWN_NETWORK).is_none());
    folder.write("shop.rules", "drop dport 19");
    let config = Config::load(&folder.write("weir.toml", plain.unwrap_or(all)), Purpose::Live).unwrap();
    detached::run(config, || work(Client::local(&folder.path("socket")))).unwrap()
}

/// A line has a method, a target and a body. No call may crash.
fn send(client: &Client, line: &str) -> Result<String, Option<Refusal>> {
    let mut words = line.trim().splitn(3, ' ');
    let [method, target, body] = [(); 3].map(|()| words.next().unwrap_or_default());
    let answer = client.send(method, target, body.as_bytes());
    let refusal = answer.as_ref().err().and_then(|error| error.downcast_ref::<Refusal>()).cloned();
    assert!(refusal.as_ref().is_none_or(|it| it.status != 500), "{line}");
    explained(answer).map(|bytes| String::from_utf8(bytes).unwrap()).ok_or(refusal)
}

/// A daemon that takes many inputs, since its start costs as much as a hundred requests.
struct Lasting {
    operator: Client,
    shop: Client,
    inputs: u32,
    /// Whether any input has named another tenant's prefix, which may then be in this one's rules.
    knows_others: bool,
    running: Option<(SyncSender<()>, JoinHandle<()>)>,
}

impl Lasting {
    fn start() -> Self {
        let (folder, scope) = (Folder::new(), Scope { tenant: Some("Shop".into()), read_only: false });
        let token = Tokens::default().create(&open(&folder), &Caller::operator("root"), "shop", scope, None);
        let [operator, shop] = [(); 2].map(|()| Client::local(&folder.path("socket")));
        let (hold, held) = mpsc::sync_channel(0);
        let thread = thread::spawn(move || with_daemon(&folder, |_| held.iter().for_each(drop)));
        hold.send(()).expect("the daemon starts");
        let shop = shop.with_token(&token.unwrap()).unwrap();
        Self { operator, shop, inputs: 0, knows_others: false, running: Some((hold, thread)) }
    }

    /// The number of the last change that a caller has made, and not the clock.
    fn last_change(&self) -> u64 {
        let history = send(&self.operator, "GET /v1/history?limit=4").expect("the daemon answers");
        let changes = serde_json::from_str::<History>(&history).unwrap().changes;
        changes.iter().rfind(|change| change.by.contains(" pid ")).map_or(0, |change| change.number)
    }

    fn take(&self, line: &str) -> bool {
        let before = (!line.contains("GET /")).then(|| self.last_change());
        let own = line.strip_prefix("shop ");
        let answer = own.map_or_else(|| send(&self.operator, line), |line| send(&self.shop, line));
        let said = format!("{line}: {answer:?}");
        assert!(own.is_none() || self.knows_others || !names_others(&said), "{said}");
        if let (Err(Some(_)), Some(before)) = (&answer, before) {
            assert!(self.last_change() <= before, "{said}");
        }
        answer.is_ok()
    }
}

impl Drop for Lasting {
    fn drop(&mut self) {
        // The thread ends with its channel.
        let thread = self.running.take().map(|(_, thread)| thread);
        assert!(thread.is_none_or(|thread| thread.join().is_ok()) || thread::panicking());
    }
}

fn names_others(text: &str) -> bool {
    ["198.18.12.", "2001:db8:13:"].iter().any(|prefix| text.contains(prefix))
}

/// A request on each line, from the operator or after `shop` from that tenant, who learns nothing of the others.
/// One that is refused changes nothing.
fn requests(input: &[u8]) -> bool {
    thread_local!(static DAEMON: Cell<Option<Lasting>> = Cell::default());
    let input = String::from_utf8_lossy(input);
    let mut daemon = DAEMON.take().filter(|it| it.inputs < INPUTS_IN_A_LIFE).unwrap_or_else(Lasting::start);
    daemon.inputs += 1;
    let accepted = input.lines().take(MAX_REQUESTS).filter(|line| {
        daemon.knows_others |= names_others(line);
        daemon.take(line)
    });
    let is_accepted = accepted.count() > 0;
    daemon.last_change();
    DAEMON.set(Some(daemon));
    is_accepted
}

fn request_seeds() -> Vec<Vec<u8>> {
    texts(&Vec::from_iter(include_str!("../seeds/requests.txt").split("# ---\n")))
}

fn open(folder: &Folder) -> Store {
    Store::open(&folder.path("state")).unwrap().0
}

/// Parts with a kind, an expiry, a key and a value, each on a line.
fn records(input: &[u8]) -> bool {
    let (folder, by) = (Folder::new(), Caller::operator("root"));
    let store = open(&folder);
    for part in parts(input).into_iter().map(String::from_utf8_lossy) {
        let mut lines = part.splitn(4, '\n');
        let [kind, expiry, key, value] = [(); 4].map(|()| lines.next().unwrap_or_default());
        let edit = Edit::Put { key: key.into(), value: value.into(), expires_ms: expiry.parse().ok() };
        store
            .commit(Note { by: &by, tenant: None, action: "put", detail: String::new() }, kind, &[edit])
            .unwrap();
    }
    drop(store);
    with_daemon(&folder, |client| TOUR.lines().filter(|line| send(&client, line).is_ok()).count() > 0)
}

/// The first release's, without the policy, which would need a process of its own.
fn record_seeds() -> Vec<Vec<u8>> {
    let folder = Folder::new();
    weir_samples::lay_out("v1", &folder.path("v1"));
    let mut all = Store::open(&folder.path("v1/weir.toml.state")).unwrap().1;
    all.retain(|record| !record.key.starts_with("policy/") && !record.value.contains("policy/"));
    let (programs, all): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| it.key.starts_with("program/"));
    let part = |Record { kind, key, value, expires_ms }: &Record| {
        format!("{kind}\n{}\n{key}\n{value}", expires_ms.map(|it| it.to_string()).unwrap_or_default())
    };
    let groups = all.chunk_by(|a, b| a.kind == b.kind).chain(all.chunks(3)).chain([&programs[..]]);
    groups.map(|group| join(group.iter().map(part))).collect()
}

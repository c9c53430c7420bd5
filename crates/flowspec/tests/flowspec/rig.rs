//! A control server with a gate's operations on rules, and no packets.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use tempfile::TempDir;
use weir_control::api::{self, AddedRule, Changed, Exemption, FileRule, Scope};
use weir_control::store::Store;
use weir_control::{Caller, Client, Refusal, Routes, Server, Socket, Tokens};

use crate::OWN;

pub(crate) struct Gate {
    pub state: Arc<Mutex<State>>,
    folder: TempDir,
    tokens: Arc<Tokens>,
    stop: Arc<AtomicBool>,
    server: Option<JoinHandle<()>>,
}

#[derive(Default)]
pub(crate) struct State {
    pub rules: Vec<AddedRule>,
    pub file_rules: Vec<&'static str>,
    pub file_rules_unseen: usize,
    pub exemptions: Vec<Exemption>,
    pub monitor: bool,
    pub contracts: Vec<api::Contract>,
    /// `+N` and `-N` for each change of N rules.
    pub changes: Vec<String>,
    last_id: u32,
}

impl State {
    pub(crate) fn add(&mut self, tenant: Option<&str>, rule: &str) -> &mut AddedRule {
        self.last_id += 1;
        let (id, tenant, rule) = (self.last_id, tenant.map(Into::into), rule.into());
        self.rules.push(AddedRule {
            id,
            tenant,
            rule,
            last: false,
            expires_in_ms: None,
            packets: 0,
            left_out: false,
        });
        self.rules.last_mut().unwrap()
    }

    fn tenants(&self) -> Vec<api::Tenant> {
        let tenant = |name: &str, prefixes: &[&str]| api::Tenant {
            name: name.into(),
            prefixes: prefixes.iter().map(ToString::to_string).collect(),
            link_bps: 1,
            admission: "off".into(),
            engaged: false,
            detection: "off".into(),
            monitor: self.monitor && name == "shop",
            grantor: None,
        };
        vec![tenant("shop", &OWN), tenant("Bank", &["192.0.2.0/24"])]
    }
}

impl Gate {
    pub(crate) fn start() -> Self {
        let (folder, state) = (TempDir::new().unwrap(), Arc::<Mutex<State>>::default());
        let (tokens, stop) = (Arc::new(Tokens::restore(&[])), Arc::<AtomicBool>::default());
        let socket = Some(Socket::bind(&folder.path().join("socket"), None).unwrap());
        let (routes, own_tokens, stopping) = (routes(state.clone()), tokens.clone(), stop.clone());
        let serve = move || {
            Server { socket, ..Server::default() }.run(routes, own_tokens, || stopping.load(Relaxed)).unwrap()
        };
        Self { state, folder, tokens, stop, server: Some(std::thread::spawn(serve)) }
    }

    pub(crate) fn client(&self) -> Client {
        Client::local(&self.folder.path().join("socket"))
    }

    pub(crate) fn tenants_client(&self) -> Client {
        let (store, _) = Store::open(&self.folder.path().join("state")).unwrap();
        let scope = Scope { tenant: Some("shop".into()), read_only: false };
        self.client()
            .with_token(&self.tokens.create(&store, &Caller::operator("test"), "t", scope, None).unwrap())
            .unwrap()
    }

    pub(crate) fn rules(&self) -> Vec<String> {
        self.state.lock().rules.iter().map(|rule| rule.rule.clone()).collect()
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        self.server.take().map(JoinHandle::join);
    }
}

fn routes(state: Arc<Mutex<State>>) -> Routes<Mutex<State>> {
    Routes::new(state)
        .with(&api::READ_LOG_LEVEL, |_, _| Ok(api::LogLevel { level: "info".into() }))
        .with(&api::LIST_TENANTS, |state, _| Ok(api::TenantList { tenants: state.lock().tenants() }))
        .with(&api::LIST_CONTRACTS, |state, _| {
            Ok(api::ContractList { contracts: state.lock().contracts.clone() })
        })
        .with(&api::LIST_EXEMPTIONS, |state, _| {
            let exemptions = state.lock().exemptions.clone();
            Ok(api::ExemptionList { total: exemptions.len(), exemptions })
        })
        .with(&api::READ_LIST, |_, call| match (call.name.as_str(), call.query.tenant.as_deref()) {
            ("bots", Some("shop")) => {
                Ok(api::Prefixes { prefixes: vec!["10.0.0.1".into(), "10.0.0.9".into()] })
            }
            _ => Err(Refusal::not_found("no such list")),
        })
        .with(&api::LIST_FILE_RULES, |state, call| {
            let state = state.lock();
            let rule = |(line, &rule): (u32, &&str)| FileRule {
                tenant: "shop".into(),
                line,
                rule: rule.into(),
                packets: 0,
            };
            Ok(match call.query.tenant.as_deref() {
                Some("shop") => api::FileRuleList {
                    rules: (1..).zip(&state.file_rules).map(rule).collect(),
                    total: state.file_rules.len() + state.file_rules_unseen,
                },
                _ => api::FileRuleList { rules: Vec::new(), total: 0 },
            })
        })
        .with(&api::LIST_RULES, |state, call| {
            let mut rules = state.lock().rules.clone();
            rules.retain(|rule| call.query.tenant.is_none() || rule.tenant == call.query.tenant);
            Ok(api::RuleList { total: rules.len(), rules })
        })
        .with(&api::ADD_RULES, |state, call| {
            let mut state = state.lock();
            let lifetime = weir_text::units::duration(&call.body.lifetime.unwrap()).unwrap();
            for rule in &call.body.rules {
                state.add(call.query.tenant.as_deref(), rule).expires_in_ms =
                    Some(lifetime.as_millis() as u64);
            }
            state.changes.push(format!("+{}", call.body.rules.len()));
            Ok(Changed::default())
        })
        .with(&api::REMOVE_RULES, |state, call| {
            let (mut state, ids) = (state.lock(), Vec::from_iter(call.name.split(',')));
            state.rules.retain(|rule| !ids.contains(&rule.id.to_string().as_str()));
            state.changes.push(format!("-{}", ids.len()));
            Ok(Changed::default())
        })
}

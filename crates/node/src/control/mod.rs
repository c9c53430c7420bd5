//! The daemon's side of the control API. `docs/control.md` is the reference.
//!
//! A change is checked, stored, and only then applied. Each kind of change keeps its own records in the store.

mod admin;
mod drain;
mod explain;
mod feeds;
mod flows;
mod items;
mod keeper;
mod network;
mod reload;
mod tenants;

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use weir_control::store::Store;
use weir_control::{Caller, Routes, Server, Socket, Tokens, api};
use weir_engine::Vouched;
use weir_policy::SharedLedger;

use crate::config;
use crate::daemon::{Inspector, Policies, Shared};
pub use items::read_items;
use keeper::Keeper;
pub(crate) use reload::Start;
pub(crate) use tenants::Tenants;

const PERIOD: Duration = Duration::from_millis(100);

/// Changes the least level that the process logs.
pub type SetLogLevel = Box<dyn Fn(LevelFilter) + Send + Sync>;

/// The stored state and the listeners. They are claimed before any interface, so that a second daemon touches
/// none, and no packet waits while the state is read.
pub(crate) struct Claim {
    pub drained: crate::bgp::Drained,
    store: Store,
    tokens: Arc<Tokens>,
    feeds: Keeper,
    server: Server,
}

/// The parts of a running daemon that calls reach.
pub(crate) struct Node {
    pub shared: Shared,
    pub policies: Policies,
    pub routing: Inspector,
    pub tenants: Tenants,
    pub start: Start,
    pub io: &'static str,
    pub set_log_level: SetLogLevel,
}

pub(crate) struct Control {
    pub node: Node,
    store: Store,
    tokens: Arc<Tokens>,
    feeds: Keeper,
    reloading: Mutex<()>,
}

impl Claim {
    pub(crate) fn new(config: config::Control, tenants: &Tenants) -> Result<Self> {
        let (store, records) = Store::open(&std::path::absolute(config.state)?)?;
        store.problem().inspect(|problem| tracing::error!("{problem}"));
        let socket = match Socket::bind(&config.socket, config.group.as_deref()) {
            Ok(socket) => {
                tracing::info!("control API on {}", config.socket.display());
                Some(socket)
            }
            Err(cause) if config.socket_is_default => {
                tracing::warn!(
                    "{cause:#}; `weir ctl` cannot reach this daemon until [control] names a `socket`"
                );
                None
            }
            Err(cause) => return Err(cause),
        };
        let tcp = config.tcp.map(|(address, identity)| {
            let listener =
                TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
            tracing::info!("control API on https://{}", listener.local_addr()?);
            anyhow::Ok((listener, identity))
        });
        let (tokens, feeds) = (Tokens::restore(&records).into(), Keeper::restore(tenants, &records));
        let drained = drain::restore(&records);
        Ok(Self { drained, store, tokens, feeds, server: Server { socket, tcp: tcp.transpose()? } })
    }

    pub(crate) fn ledger(&self) -> &SharedLedger {
        &self.feeds.ledger
    }

    pub(crate) fn vouched(&self, tenants: &Tenants) -> Arc<Vouched> {
        self.feeds.vouched(tenants)
    }

    pub(crate) fn attach(self, node: Node) -> (Arc<Control>, Server) {
        let Self { store, tokens, feeds, server, .. } = self;
        (Control { node, store, tokens, feeds, reloading: Mutex::default() }.into(), server)
    }
}

impl Control {
    pub(crate) fn serve(self: &Arc<Self>, server: Server) -> Result<()> {
        let routes = Routes::new(self.clone())
            .with(&api::STATUS, admin::status)
            .with(&api::LIST_TENANTS, tenants::list)
            .with(&api::LIST_FEEDS, feeds::list)
            .with(&api::READ_FEED, feeds::read)
            .with(&api::ADD_TO_FEED, feeds::add)
            .with(&api::REMOVE_FROM_FEED, feeds::remove)
            .with(&api::CLEAR_FEED, feeds::clear)
            .with(&api::EXPLAIN, explain::explain)
            .with(&api::LIST_FLOWS, flows::list)
            .with(&api::FLUSH_FLOWS, flows::flush)
            .with(&api::COUNTERS, flows::counters)
            .with(&api::HISTORY, admin::history)
            .with(&api::RELOAD, |control, call| reload::reload(control, &call.caller))
            .with(&api::READ_LOG_LEVEL, |_, _| Ok(admin::log_level()))
            .with(&api::SET_LOG_LEVEL, admin::set_log_level)
            .with(&api::LIST_TOKENS, |control, _| Ok(api::TokenList { tokens: control.tokens.list() }))
            .with(&api::CREATE_TOKEN, admin::create_token)
            .with(&api::REVOKE_TOKEN, |own, call| own.tokens.revoke(&own.store, &call.caller, &call.name))
            .with(&api::LIST_ANNOUNCEMENTS, drain::list)
            .with(&api::DRAIN, |control, call| drain::set(control, call, true))
            .with(&api::UNDRAIN, |control, call| drain::set(control, call, false))
            .with(&api::LIST_ROUTES, network::routes)
            .with(&api::LIST_NEIGHBOURS, network::neighbours);
        let stopping = || self.node.shared.stopping();
        server.run(routes, self.tokens.clone(), stopping).context("cannot serve the control API")
    }

    /// Ends what has expired, and publishes what has changed.
    pub(crate) fn tend(&self) -> Result<()> {
        while !self.node.shared.stopping() {
            std::thread::park_timeout(PERIOD);
            self.feeds.tend(&self.node, &self.store);
        }
        Ok(())
    }

    pub(crate) fn reload_when_told(&self, told: &AtomicBool) -> Result<()> {
        while !self.node.shared.stopping() {
            std::thread::park_timeout(PERIOD);
            if told.swap(false, Relaxed) {
                // The log has the outcome.
                reload::reload(self, &Caller::operator("SIGHUP")).ok();
            }
        }
        Ok(())
    }
}

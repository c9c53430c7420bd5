//! What the API knows of the tenants.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use weir_control::api::{self, Nothing};
use weir_control::{Call, Caller, Refusal};
use weir_engine::{Change, Enforcement, Role, Settings};
use weir_text::quote;
use weir_wire::{Address, Prefix};

use super::Control;

pub(crate) struct Tenants {
    pub(super) role: Role,
    /// In the engine's order.
    pub(super) all: Vec<Tenant>,
    /// By name in lower case.
    indices: HashMap<String, usize>,
}

pub(super) struct Tenant {
    pub name: String,
    /// Its Lua policy, if that runs on this node.
    pub script: Option<usize>,
    pub grantor: Option<Address>,
    prefixes: Vec<Prefix>,
    link_bps: u64,
    enforcement: Enforcement,
    /// How many of its link and capacities are under pressure.
    pressed: AtomicUsize,
}

impl Tenants {
    pub(crate) fn new(settings: &Settings) -> Self {
        let all = settings.tenants.iter().map(|tenant| Tenant {
            name: tenant.name.clone(),
            script: tenant.policy.script(),
            grantor: tenant.grantors.first().map(|first| settings.tunnels[first.tunnel].grantor),
            prefixes: tenant.prefixes.clone(),
            link_bps: tenant.link_bps,
            enforcement: tenant.enforcement,
            pressed: 0.into(),
        });
        let indices = settings.tenants.iter().map(|tenant| tenant.name.to_ascii_lowercase()).zip(0..);
        Self { role: settings.role, all: all.collect(), indices: indices.collect() }
    }

    pub(crate) fn note(&self, name: &str, change: &Change) {
        let Some(tenant) = self.find(name) else { return };
        match change {
            Change::Engaged { .. } => _ = tenant.pressed.fetch_add(1, Relaxed),
            Change::Released => _ = tenant.pressed.fetch_sub(1, Relaxed),
            Change::Challenges(_) => {}
        }
    }

    pub(super) fn index(&self, name: &str) -> Option<usize> {
        self.indices.get(&name.to_ascii_lowercase()).copied()
    }

    pub(super) fn find(&self, name: &str) -> Option<&Tenant> {
        self.index(name).map(|index| &self.all[index])
    }

    /// The tenant that a call is about, or `None` for the whole node.
    pub(super) fn of_call(&self, caller: &Caller, asked: Option<&str>) -> Result<Option<&Tenant>, Refusal> {
        let missing = |name| Refusal::not_found(format!("there is no tenant {}", quote(name)));
        caller.tenant(asked)?.map(|name| self.find(name).ok_or_else(|| missing(name))).transpose()
    }

    /// One tenant, or all of them.
    pub(super) fn or_all<'a>(&'a self, one: Option<&'a Tenant>) -> &'a [Tenant] {
        one.map_or(&self.all, std::slice::from_ref)
    }

    pub(super) fn is_engaged(&self, tenant: &Tenant) -> bool {
        self.role == Role::Gate
            && (tenant.enforcement == Enforcement::Always || tenant.pressed.load(Relaxed) > 0)
    }
}

pub(super) fn list(control: &Control, call: Call<Nothing, Nothing>) -> Result<api::TenantList, Refusal> {
    let tenants = &control.node.tenants;
    let shown = tenants.or_all(tenants.of_call(&call.caller, None)?).iter().map(|tenant| api::Tenant {
        name: tenant.name.clone(),
        prefixes: tenant.prefixes.iter().map(Prefix::to_string).collect(),
        link_bps: tenant.link_bps,
        admission: match tenant.enforcement {
            Enforcement::Never => "off",
            Enforcement::UnderPressure { .. } => "pressure",
            Enforcement::Always => "always",
        }
        .into(),
        engaged: tenants.is_engaged(tenant),
        grantor: tenant.grantor.map(|address| address.to_string()),
    });
    Ok(api::TenantList { tenants: shown.collect() })
}

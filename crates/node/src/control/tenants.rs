//! What the API knows of the tenants.

use std::collections::HashMap;

use parking_lot::Mutex;
use weir_control::api::{self, Nothing};
use weir_control::{Call, Caller, Refusal};
use weir_engine::{Enforcement, Role, Settings, TenantStatus};
use weir_text::quote;
use weir_wire::{Address, Prefix};

use super::Control;
use crate::daemon::Shared;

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
    /// Its link's rate and its admission, which a reload can change.
    terms: Mutex<(u64, Enforcement)>,
}

impl Tenants {
    pub(crate) fn new(settings: &Settings) -> Self {
        let all = settings.tenants.iter().map(|tenant| Tenant {
            name: tenant.name.clone(),
            script: tenant.policy.script(),
            grantor: tenant.grantors.first().map(|first| settings.tunnels[first.tunnel].grantor),
            prefixes: tenant.prefixes.clone(),
            terms: (tenant.link_bps, tenant.enforcement).into(),
        });
        let indices = settings.tenants.iter().map(|tenant| tenant.name.to_ascii_lowercase()).zip(0..);
        Self { role: settings.role, all: all.collect(), indices: indices.collect() }
    }

    /// Whether the same tenants have the same prefixes, first grantor and script, in the same order.
    pub(super) fn are_laid_out_as(&self, other: &Self) -> bool {
        let same = |(a, b): (&Tenant, &Tenant)| {
            (&a.name, &a.prefixes, a.grantor, a.script) == (&b.name, &b.prefixes, b.grantor, b.script)
        };
        self.all.len() == other.all.len() && self.all.iter().zip(&other.all).all(same)
    }

    pub(super) fn take_terms(&self, reloaded: &Self) {
        self.all.iter().zip(&reloaded.all).for_each(|(own, new)| *own.terms.lock() = *new.terms.lock());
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

    /// For each tenant, whether this node enforces its admission.
    pub(super) fn engaged(&self, shared: &Shared) -> Vec<bool> {
        let is_enforced = |(tenant, status): (&Tenant, TenantStatus)| match tenant.terms.lock().1 {
            Enforcement::Never => false,
            Enforcement::UnderPressure(_) => status.engaged,
            Enforcement::Always => self.role == Role::Gate,
        };
        self.all.iter().zip(shared.plan.load().tenants(shared.now())).map(is_enforced).collect()
    }
}

pub(super) fn list(control: &Control, call: Call<Nothing, Nothing>) -> Result<api::TenantList, Refusal> {
    let tenants = &control.node.tenants;
    let own = tenants.of_call(&call.caller, None)?;
    let all = tenants.all.iter().zip(tenants.engaged(&control.node.shared));
    let all = all.map(|(tenant, engaged)| (tenant, engaged, *tenant.terms.lock()));
    let shown = all.filter(|(tenant, ..)| own.is_none_or(|own| own.name == tenant.name));
    let shown = shown.map(|(tenant, engaged, (link_bps, enforcement))| api::Tenant {
        name: tenant.name.clone(),
        prefixes: tenant.prefixes.iter().map(Prefix::to_string).collect(),
        link_bps,
        admission: match enforcement {
            Enforcement::Never => "off",
            Enforcement::UnderPressure { .. } => "pressure",
            Enforcement::Always => "always",
        }
        .into(),
        engaged,
        grantor: tenant.grantor.map(|address| address.to_string()),
    });
    Ok(api::TenantList { tenants: shown.collect() })
}

//! Weir's own interface for policies, as `docs/policies.md` describes it. Its Lua half is `interface.lua`.

mod address;
mod decisions;
mod printer;
mod tables;

use std::cell::RefCell;

use std::rc::Rc;

use mlua::{Function, Lua, LuaString, Table, Value};
use weir_wire::{Address, Decision, Family, Headers, Transport, proto};

use super::errors::OWN_CHUNK;
use super::policy::{Context, Interface};
use crate::Question;
use decisions::Made;

pub(super) struct Native {
    ask: Function,
    current: Rc<RefCell<Current>>,
    loader: Rc<tables::Loader>,
}

/// The question being decided, for the fields that become Lua values only when a policy reads them.
#[derive(Default)]
struct Current {
    headers: Headers,
    packet: Vec<u8>,
    gate: Option<Address>,
    tenant: String,
    scratch: Vec<u8>,
}

impl Native {
    pub(super) fn install(lua: &Lua, context: &Rc<Context>) -> mlua::Result<Self> {
        let (host, current) = (lua.create_table()?, Rc::default());
        decisions::install(lua, &host, context)?;
        let loader = tables::install(lua, &host, context, &current)?;
        host.set("fields", fields(lua, &current)?)?;
        let printer = printer::Printer::default();
        let print = move |_: &Lua, line: LuaString| Ok(printer.print(&line.as_bytes()));
        host.set("print", lua.create_function(print)?)?;
        let ask = lua.load(include_str!("interface.lua")).set_name(OWN_CHUNK).call(host)?;
        Ok(Self { ask, current, loader })
    }
}

impl Interface for Native {
    fn function_names(&self) -> [&'static str; 2] {
        ["decide", "incomplete_fragments"]
    }

    fn prepare(&self, questions: &[Question]) {
        self.loader.warm(questions);
    }

    fn ask(&self, function: &Function, question: &Question) -> mlua::Result<Result<Decision, String>> {
        self.current.borrow_mut().set(question);
        let h = &question.headers;
        let icmp = |value: u8| (h.transport == Transport::Icmp).then_some(value);
        let returned: Value = self.ask.call((
            function,
            h.family == Family::V6,
            h.proto,
            h.sport,
            h.dport,
            h.tcp_flags,
            icmp(h.icmp_type),
            icmp(h.icmp_code),
            h.length,
            h.ttl,
            h.dscp(),
            h.is_fragment(),
        ))?;
        let made = returned.as_userdata().and_then(|data| data.borrow_scoped(|made: &Made| made.0).ok());
        Ok(made.ok_or_else(|| {
            let kind =
                if returned.is_number() || returned.is_integer() { "number" } else { returned.type_name() };
            format!("the policy returned {kind}, not a decision from weir.grant or weir.decline")
        }))
    }
}

impl Current {
    fn set(&mut self, question: &Question) {
        (self.headers, self.gate) = (question.headers, question.gate);
        question.packet.clone_into(&mut self.packet);
        question.tenant.clone_into(&mut self.tenant);
    }

    fn text(&mut self, lua: &Lua, address: Address) -> mlua::Result<LuaString> {
        self.scratch.clear();
        address::write(address, &mut self.scratch);
        lua.create_string(&self.scratch)
    }

    /// What follows the TCP, UDP, SCTP or ICMP header, or else the IP headers.
    fn payload(&self) -> &[u8] {
        let segment = self.headers.payload(&self.packet);
        let header_len = match (self.headers.transport, self.headers.proto) {
            (Transport::None, _) => 0,
            (_, proto::TCP) => segment.get(12).map_or(20, |offset| usize::from(offset >> 4) * 4).max(20),
            (_, proto::SCTP) => 12,
            _ => 8,
        };
        segment.get(header_len..).unwrap_or_default()
    }
}

fn fields(lua: &Lua, current: &Rc<RefCell<Current>>) -> mlua::Result<Table> {
    let fields = lua.create_table()?;
    let add = |name, get: fn(&Lua, &mut Current) -> mlua::Result<Option<LuaString>>| {
        let current = current.clone();
        fields.set(name, lua.create_function(move |lua, ()| get(lua, &mut current.borrow_mut()))?)
    };
    add("src", |lua, current| current.text(lua, current.headers.source()).map(Some))?;
    add("dst", |lua, current| current.text(lua, current.headers.destination()).map(Some))?;
    add("gate", |lua, current| current.gate.map(|gate| current.text(lua, gate)).transpose())?;
    add("tenant", |lua, current| lua.create_string(&current.tenant).map(Some))?;
    add("bytes", |lua, current| lua.create_string(&current.packet).map(Some))?;
    add("payload", |lua, current| lua.create_string(current.payload()).map(Some))?;
    Ok(fields)
}

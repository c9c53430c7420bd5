//! What a policy looks things up in: prefix tables, matches, MaxMind databases and feeds.
//!
//! Each constructor returns bare functions, which are the cheapest thing for Lua to call.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use maxminddb::{PathElement, Reader};
use mlua::{Error, Function, IntoLua, IntoLuaMulti, Lua, LuaString, Table, Value};
use serde_json::Value as Json;
use weir_filter::{MAX_PREFIXES, Match, MatchError, parse_list};
use weir_table::PrefixMap;
use weir_text::quote;
use weir_wire::{Address, Family, Headers, Prefix};

use super::Current;
use crate::Question;
use crate::child::policy::Context;

/// What a prefix is charged against the policy's memory: about what it takes while its table is built.
const PREFIX_BYTES: usize = 64;

/// From this many prefixes on, a look-up is likely to miss the cache.
const LARGE_TABLE: usize = 10_000;

pub(super) struct Loader {
    context: Rc<Context>,
    current: Rc<RefCell<Current>>,
    prefixes_left: Cell<usize>,
    large: RefCell<Vec<Rc<Search>>>,
}

/// A table, and the address of the packet that is looked up in it.
struct Search {
    map: Rc<PrefixMap>,
    pick: fn(&Headers) -> Address,
    used: Cell<bool>,
}

pub(super) fn install(
    lua: &Lua,
    host: &Table,
    context: &Rc<Context>,
    current: &Rc<RefCell<Current>>,
) -> mlua::Result<Rc<Loader>> {
    let prefixes_left = Cell::new(MAX_PREFIXES);
    let loader = Rc::new(Loader {
        context: context.clone(),
        current: current.clone(),
        prefixes_left,
        large: RefCell::default(),
    });
    host.set("prefixes", at_load(lua, &loader, Loader::prefixes)?)?;
    host.set("match", at_load(lua, &loader, Loader::matcher)?)?;
    host.set("maxmind", at_load(lua, &loader, Loader::maxmind)?)?;
    host.set("feed", at_load(lua, &loader, Loader::feed)?)?;
    Ok(loader)
}

fn at_load<A: mlua::FromLua + 'static, R: IntoLuaMulti + 'static>(
    lua: &Lua,
    loader: &Rc<Loader>,
    make: fn(&Loader, &Lua, A) -> mlua::Result<R>,
) -> mlua::Result<Function> {
    let loader = loader.clone();
    lua.create_function(move |lua, argument| match loader.context.loading.get() {
        true => make(&loader, lua, argument),
        false => Err(Error::runtime("this works only while the policy loads: move it out of the function")),
    })
}

impl Search {
    fn get(&self, headers: &Headers) -> Option<u32> {
        self.map.get((self.pick)(headers))
    }
}

impl Loader {
    /// Prepares the look-ups that the last questions needed for the next ones. In a tight loop their cache misses
    /// overlap; between calls into Lua each would be waited for.
    pub(super) fn warm(&self, questions: &[Question]) {
        for search in self.large.borrow().iter().filter(|search| search.used.take()) {
            search.map.warm(questions.iter().map(|question| (search.pick)(&question.headers)));
        }
    }

    /// The functions give the number, from 1, of the entry with the longest prefix that holds an address: any
    /// address, the packet's source, and its destination.
    fn prefixes(&self, lua: &Lua, entries: Vec<String>) -> mlua::Result<(Function, Function, Function)> {
        let mut lists = Vec::new();
        for entry in &entries {
            let list = match entry.strip_prefix('@') {
                Some(name) => self.list(name)?,
                None => vec![entry.trim().parse().map_err(|error| {
                    Error::runtime(format!("{}: {error} (a list's name starts with `@`)", quote(entry)))
                })?],
            };
            self.context.reserve(lua, list.len() * PREFIX_BYTES)?;
            lists.push(list);
        }
        let count: usize = lists.iter().map(Vec::len).sum();
        let numbered = lists.into_iter().zip(1..).flat_map(|(list, n)| list.into_iter().map(move |p| (p, n)));
        let map = Rc::new(PrefixMap::new(numbered));
        let of_packet = |pick: fn(&Headers) -> Address| {
            let search = Rc::new(Search { map: map.clone(), pick, used: false.into() });
            if count >= LARGE_TABLE {
                self.large.borrow_mut().push(search.clone());
            }
            let current = self.current.clone();
            lua.create_function(move |_, ()| {
                search.used.set(true);
                Ok(search.get(&current.borrow().headers))
            })
        };
        let (source, destination) = (of_packet(Headers::source)?, of_packet(Headers::destination)?);
        let any = lua.create_function(move |_, value| Ok(address(&value)?.and_then(|a| map.get(a))))?;
        Ok((any, source, destination))
    }

    fn matcher(&self, lua: &Lua, text: String) -> mlua::Result<Function> {
        let mut list_bytes = 0;
        let mut read = |name: &str| {
            let bytes = self.context.link.read_file(name)?;
            list_bytes += bytes.split(|&byte| byte == b'\n').count() * PREFIX_BYTES;
            Ok((self.shown(name), bytes))
        };
        let matcher = Match::parse(&text, &mut read).map_err(|error| match error {
            MatchError::Text(cause) => Error::runtime(cause),
            MatchError::List(diagnostic) => Error::external(diagnostic),
        })?;
        self.context.reserve(lua, list_bytes + text.len())?;
        let current = self.current.clone();
        lua.create_function(move |_, ()| Ok(matcher.matches(&current.borrow().headers)))
    }

    fn maxmind(&self, lua: &Lua, name: String) -> mlua::Result<Function> {
        let bytes = self.read(&name)?;
        self.context.reserve(lua, bytes.len())?;
        let database = Reader::from_source(bytes).map_err(|error| {
            Error::runtime(format!("{} is not a MaxMind database: {error}", quote(&name)))
        })?;
        lua.create_function(move |lua, (value, path): (Value, LuaString)| {
            let known =
                |address: &Address| address.family == Family::V4 || database.metadata().ip_version == 6;
            let Some(address) = address(&value)?.filter(known) else { return Ok(Value::Nil) };
            let path = path.to_str()?;
            let path: Vec<_> = path.split('.').filter(|step| !step.is_empty()).map(path_element).collect();
            let found = database.lookup(address.into()).and_then(|record| record.decode_path(&path));
            let found = found.map_err(|error| Error::runtime(format!("{}: {error}", quote(&name))))?;
            to_lua(lua, found.unwrap_or(Json::Null))
        })
    }

    fn feed(&self, lua: &Lua, name: String) -> mlua::Result<(Function, Function)> {
        let feed = self.context.feeds.borrow_mut().open(&name).map_err(Error::runtime)?;
        let (same, current, also_current) = (feed.clone(), self.current.clone(), self.current.clone());
        Ok((
            lua.create_function(move |_, value| {
                Ok(address(&value)?.is_some_and(|a| feed.borrow().contains(&current.borrow().tenant, a)))
            })?,
            lua.create_function(move |_, ()| {
                let current = also_current.borrow();
                Ok(same.borrow().matches(&current.tenant, &current.headers))
            })?,
        ))
    }

    fn list(&self, name: &str) -> mlua::Result<Vec<Prefix>> {
        let text = weir_text::decode(self.read(name)?);
        let list = parse_list(&self.shown(name), &text, self.prefixes_left.get()).map_err(Error::external)?;
        self.prefixes_left.update(|left| left - list.len());
        Ok(list)
    }

    fn read(&self, name: &str) -> mlua::Result<Vec<u8>> {
        let bytes = self.context.link.read_file(name);
        bytes.map_err(|cause| Error::runtime(format!("cannot read {}: {cause}", quote(name))))
    }

    fn shown(&self, name: &str) -> String {
        self.context.spec.folder().join(name).display().to_string()
    }
}

/// `nil` is in no table, so that a policy can look up `packet.gate` where there is none.
fn address(value: &Value) -> mlua::Result<Option<Address>> {
    let wrong = |shown: String| Error::runtime(format!("{shown} is not an address, such as packet.src"));
    match value {
        Value::Nil => Ok(None),
        Value::String(text) => {
            let address = text.to_str().ok().and_then(|text| text.parse().ok());
            address.map(Some).ok_or_else(|| wrong(quote(&text.to_string_lossy())))
        }
        other => Err(wrong(format!("this {}", other.type_name()))),
    }
}

/// Arrays count from 1, as Lua's do.
fn path_element(step: &str) -> PathElement<'_> {
    step.parse::<usize>()
        .ok()
        .and_then(|n| n.checked_sub(1))
        .map_or(PathElement::Key(step), PathElement::Index)
}

fn to_lua(lua: &Lua, value: Json) -> mlua::Result<Value> {
    match value {
        Json::Null => Ok(Value::Nil),
        Json::Bool(value) => value.into_lua(lua),
        Json::Number(number) => number.as_f64().into_lua(lua),
        Json::String(text) => text.into_lua(lua),
        Json::Array(items) => {
            items.into_iter().map(|item| to_lua(lua, item)).collect::<mlua::Result<Vec<_>>>()?.into_lua(lua)
        }
        Json::Object(members) => {
            let table = lua.create_table()?;
            members.into_iter().try_for_each(|(key, member)| table.raw_set(key, to_lua(lua, member)?))?;
            Ok(Value::Table(table))
        }
    }
}

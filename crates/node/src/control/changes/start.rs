//! Takes the stored changes up at a start. One that no longer loads is left out, so that the gate still runs.

use std::sync::Arc;

use anyhow::Result;
use weir_control::store::Record;
use weir_engine::Plan;
use weir_policy::Host;

use super::entries::{Edits, Entry, Key, Kind};
use super::{Changes, KIND, NEXT_RULE, Notices, State};
use crate::config::{Config, Purpose, Uploads};
use crate::control::Tenants;
use crate::scripts;

impl Changes {
    pub(in crate::control) fn restore(records: &[Record]) -> Self {
        let (mut state, mut edits) = (State { next_rule: 1, ..State::default() }, Edits::new());
        for Record { key, value, expires_ms, .. } in records.iter().filter(|record| record.kind == KIND) {
            let taken = if key == NEXT_RULE {
                value.parse().map(|next| state.next_rule = next).is_ok()
            } else if let Some(number) = key.strip_prefix("undo/") {
                let step = number.parse().ok().zip(serde_json::from_str(value).ok());
                step.map(|(number, step)| state.journal.steps.insert(number, step)).is_some()
            } else {
                let entry = Some(Entry::new(value.as_str(), *expires_ms));
                Key::try_from(key.clone()).map(|key| edits.insert(key, entry)).is_ok()
            };
            if !taken {
                tracing::warn!(
                    "the stored record {} is not understood, and is left alone",
                    weir_text::quote(key)
                );
            }
        }
        state.entries.swap(edits);
        Self { state: state.into(), notices: Notices::default().into() }
    }

    /// Returns the configuration with the uploaded policies and programs, and its running policies.
    pub(in crate::control) fn load(&self, plain: Config) -> Result<(Config, Vec<Host>)> {
        let (state, mut notices) = (self.state.lock(), self.notices.lock());
        let (entries, mut uploads) = (&state.entries, state.entries.uploads());
        let mut leave_out = |key: Key, cause: String| {
            tracing::error!("the stored {key} is not in force: {cause}");
            notices.left_out.push((key, cause));
        };
        let (path, shelf, mut plain) = (plain.path.clone(), plain.shelf.clone(), Some(plain));
        let started = loop {
            let config =
                match plain.take().filter(|_| uploads.policies.is_empty() && uploads.programs.is_empty()) {
                    Some(plain) => plain,
                    None => match Config::load_from(&path, Purpose::Live, shelf.reopened(&[]), &uploads) {
                        Ok(config) => config,
                        Err(fault) => {
                            let key = take_upload(&mut uploads, &fault.file).ok_or_else(|| fault.clone())?;
                            leave_out(key, fault.to_string());
                            continue;
                        }
                    },
                };
            let start = |spec: &weir_policy::Spec| {
                scripts::start_from(spec.clone(), entries.library(&config.shelf, spec))
                    .map_err(|fault| (spec.file.clone(), fault))
            };
            match config.scripts.iter().map(start).collect() {
                Ok(hosts) => break (config, hosts),
                Err((file, fault)) => {
                    let owner = scripts::uploader(&file).ok_or_else(|| fault.clone())?;
                    uploads.policies.remove(owner);
                    leave_out(Kind::Policy.key(owner, ""), fault.to_string());
                }
            }
        };
        notices.shelf = Arc::clone(&started.0.shelf);
        Ok(started)
    }

    pub(in crate::control) fn amend(&self, plan: &mut Plan, tenants: &Tenants) {
        let state = self.state.lock();
        let keys: Vec<_> = state.entries.keys().filter(|key| key.kind != Kind::List).collect();
        for same in keys.chunk_by(|a, b| (a.kind, &a.owner) == (b.kind, &b.owner)) {
            if let Err(cause) = state.entries.amend(plan, tenants, same.iter().copied()) {
                let key = same[0].kind.key(&same[0].owner, "");
                tracing::error!("the stored {key} is not in force: {cause}");
                self.notices.lock().left_out.push((key, cause));
            }
        }
    }
}

/// Removes the upload that a diagnostic names.
fn take_upload(uploads: &mut Uploads, file: &str) -> Option<Key> {
    if let Some(owner) = scripts::uploader(file.as_ref()) {
        return uploads.policies.remove(owner).map(|_| Kind::Policy.key(owner, ""));
    }
    let name = uploads.programs.keys().find(|name| Uploads::program_file(name) == file)?.clone();
    uploads.programs.remove(&name).map(|_| Kind::Program.key("", name))
}

//! The chain's file, and the files that it names.

mod function;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use toml::Spanned;
use weir_text::document::{self, Fault, Number, Text};
use weir_text::{Diagnostic, units};

use crate::{MAX_BUNDLE_BYTES, Plan};
use function::Written;

const MAX_FUNCTIONS: usize = 32;
const USUAL_GRACE: Duration = Duration::from_secs(600);

/// Takes a name that is relative to the chain's file, and returns the bytes or a cause.
pub type ReadFile<'a> = &'a mut dyn FnMut(&str) -> Result<Vec<u8>, String>;

/// All that a plan is made from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sources {
    /// The name of the chain's own file.
    pub main: String,
    pub files: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Number,
    serial: Number,
    grace: Option<Text>,
    #[serde(default)]
    inspect_twice: bool,
    #[serde(default)]
    function: Vec<Spanned<Written>>,
}

/// What each function is compiled with.
struct Workshop<'a> {
    fetch: &'a mut dyn FnMut(&str) -> Result<String, String>,
    filter_key: [u8; 16],
    warnings: Vec<Diagnostic>,
}

/// In the chain's file, or in one that it names.
enum Error {
    Here(Fault),
    Elsewhere(Diagnostic),
}

impl Sources {
    /// Reads the chain's file and all that it names. The key decides which connections a `drop N%` rule drops.
    pub fn gather(main: &str, read: ReadFile, filter_key: [u8; 16]) -> Result<(Self, Plan), Diagnostic> {
        let (mut files, mut bytes) = (BTreeMap::new(), 0);
        let mut fetch = |name: &str| {
            let text = weir_text::decode(read(name)?);
            bytes += files.insert(name.to_owned(), text.clone()).map_or(text.len(), |_| 0);
            let too_much = || format!("the chain's files are over {} MiB together", MAX_BUNDLE_BYTES >> 20);
            (bytes <= MAX_BUNDLE_BYTES).then_some(text).ok_or_else(too_much)
        };
        let plan = compile(main, Workshop { fetch: &mut fetch, filter_key, warnings: Vec::new() })?;
        Ok((Self { main: main.into(), files }, plan))
    }

    pub fn compile(&self, filter_key: [u8; 16]) -> Result<Plan, Diagnostic> {
        let fetch =
            &mut |name: &str| self.files.get(name).cloned().ok_or("it is not in the bundle".to_owned());
        compile(&self.main, Workshop { fetch, filter_key, warnings: Vec::new() })
    }
}

fn compile(main: &str, workshop: Workshop) -> Result<Plan, Diagnostic> {
    let text = (workshop.fetch)(main).map_err(|cause| Diagnostic::of_file(main, cause))?;
    read(&text, workshop).map_err(|error| match error {
        Error::Elsewhere(diagnostic) => diagnostic,
        Error::Here(Fault { at: None, cause }) => Diagnostic::of_file(main, cause),
        Error::Here(Fault { at: Some(at), cause }) => {
            let breaks = text.bytes().take(at).filter(|&byte| byte == b'\n').count();
            Diagnostic::at(main, breaks as u32 + 1, cause)
        }
    })
}

fn read(text: &str, mut workshop: Workshop) -> Result<Plan, Error> {
    let File { version, serial, grace, inspect_twice, function } = document::parse(text)?;
    if *version.get_ref() != 1 {
        return Err(
            Fault::at(&version, "this program reads version 1: raise `serial` for a new edition").into()
        );
    } else if let Some(extra) = function.get(MAX_FUNCTIONS) {
        return Err(Fault::at(extra, format!("a chain has at most {MAX_FUNCTIONS} functions")).into());
    }
    Ok(Plan {
        serial: document::number(&serial, 1..=(1 << 53) - 1)?,
        grace: grace.map_or(Ok(USUAL_GRACE), |it| document::quantity(&it, units::duration, "0s", "30d"))?,
        steps: function.iter().map(|it| it.get_ref().compile(&mut workshop)).collect::<Result<_, _>>()?,
        warnings: workshop.warnings,
        inspects_twice: inspect_twice,
    })
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Here(fault)
    }
}

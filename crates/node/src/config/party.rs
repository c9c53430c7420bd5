//! The file of a tenant or a neighbour that deals with someone else's gate. `docs/contracts.md` is the reference.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;
use weir_attest::files::Version;
use weir_attest::{Collateral, Hex, Key, read_public_key, sha256};
use weir_audit::Allowance;
use weir_contract::{Checklist, Contract, Holders, Offer, Part, Party, Scope, Signed, Terms, Written};
use weir_engine::TenantSettings;
use weir_filter::Rules;
use weir_setup::{Checked, Number, Source, Text, or};
use weir_text::{Diagnostic, quote, units};

use weir_wire::Prefix;

use super::{Shelf, contracts};

const MAX_BYTES: u64 = 1 << 20;
const DEFAULT_ROUND: Duration = Duration::from_secs(10);
const DEFAULT_LOSS: f64 = 0.001;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Option<Number>,
    tenant: Text,
    key_file: Text,
    gates: Spanned<Vec<Text>>,
    #[serde(default)]
    discover: bool,
    appraisal: Text,
    #[serde(default)]
    collateral: Vec<Text>,
    bundles: Option<Text>,
    #[serde(default)]
    keep_logs: bool,
    allowed_loss: Option<Text>,

    allowed_injection: Option<Text>,
    abort_after_alarms: Option<Number>,
    contract: Option<Spanned<WrittenTerms>>,

    tenant_key_file: Option<Text>,
    #[serde(default)]
    trust_anchors: Vec<Text>,
    rpki_cache: Option<Text>,
    #[serde(default)]
    from: Vec<Text>,
    #[serde(default)]
    to: Vec<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenTerms {
    version: Number,
    prefixes: Vec<Text>,
    rules: Text,
    #[serde(default)]
    exempt: Vec<Text>,
    #[serde(default)]
    monitor: bool,
    #[serde(default)]
    feeds: bool,
    #[serde(default)]
    stateless: bool,
    round: Option<Text>,
    cover: Option<Text>,
    #[serde(default)]
    grantors: Vec<Text>,
    #[serde(default)]
    from: Vec<Text>,
    vlan: Option<Number>,
    unlogged: Option<Spanned<Vec<Text>>>,
    checklist: Option<Text>,
    rpki_cache: Option<Text>,
}

pub fn load(path: &Path, shelf: &Shelf, warn: impl FnMut(Diagnostic)) -> Result<Party, Diagnostic> {
    let text = shelf.read_text(path, MAX_BYTES)?;
    let source = Source::new(path, &text, shelf);
    let file: File = source.parse()?;
    if let Some(version) = file.version.as_ref().filter(|version| *version.get_ref() != 1) {
        return Err(
            source.error(version, "this is the file's format, 1: the rules' version is under [contract]")
        );
    }
    let tenant = super::tenant::name(&source, &file.tenant)?.to_ascii_lowercase();
    let key = source.secret(&file.key_file, Key::parse)?;
    let mut collateral = Collateral::default();
    file.collateral.iter().try_for_each(|name| source.file(name, |bytes| collateral.add(bytes)))?;
    let share = |text, default| or(text, default, |text| source.quantity(text, units::percent, "0%", "50%"));
    let (part, holders) = match &file.contract {
        Some(terms) => (tenants_part(&source, &file, terms, (&tenant, &key))?, Holders::Pinned(key.public())),
        None => neighbours_part(&source, &file)?,
    };
    let party = Party {
        gates: gates(&source, &file.gates)?,
        policy: source.appraisal(&file.appraisal)?,
        collateral,
        bundles: file.bundles.as_ref().map(|folder| source.path(folder)),
        keeps_logs: file.keep_logs,
        discovers: file.discover,
        allowed: Allowance {
            loss: share(&file.allowed_loss, DEFAULT_LOSS)?,
            injection: share(&file.allowed_injection, 0.0)?,
        },
        holders,
        part,
        tenant,
        key,
    };
    source.finish().0.into_iter().for_each(warn);
    Ok(party)
}

fn gates(source: &Source, written: &Spanned<Vec<Text>>) -> Checked<Vec<SocketAddr>> {
    let mut gates = Vec::new();
    for text in written.get_ref() {
        let address = source.socket_address(text)?;
        if gates.contains(&address) {
            return Err(source.error(text, "this gate is listed twice"));
        }
        gates.push(address);
    }
    let fits = (1..=Party::MAX_GATES).contains(&gates.len());
    fits.then_some(gates)
        .ok_or_else(|| source.error(written, format!("name 1 to {} gates", Party::MAX_GATES)))
}

fn neighbours_part(source: &Source, file: &File) -> Checked<(Part, Holders)> {
    let cause = "this is for a tenant, whose file has a [contract]";
    let injection = file.allowed_injection.as_ref().map(|place| source.error(place, cause));
    if let Some(error) =
        injection.or(file.abort_after_alarms.as_ref().map(|place| source.error(place, cause)))
    {
        return Err(error);
    }
    let holders =
        match (&file.tenant_key_file, contracts::rpki(source, &file.trust_anchors, &file.rpki_cache)?) {
            (Some(key), None) => Holders::Pinned(source.file(key, read_public_key)?),
            (None, Some(rpki)) => rpki,
            _ => {
                let cause =
                    "a tenant needs [contract], and a neighbour either `tenant_key_file` or `trust_anchors`";
                return Err(source.file_error(cause));
            }
        };
    Ok((
        Part::Neighbour {
            from: contracts::macs(source, &file.from)?,
            to: contracts::macs(source, &file.to)?,
        },
        holders,
    ))
}

fn tenants_part(
    source: &Source,
    file: &File,
    place: &Spanned<WrittenTerms>,
    own: (&str, &Key),
) -> Checked<Part> {
    let mut misplaced = file
        .tenant_key_file
        .iter()
        .chain(&file.trust_anchors)
        .chain(&file.rpki_cache)
        .chain(&file.from)
        .chain(&file.to);
    if let Some(misplaced) = misplaced.next() {
        return Err(source.error(misplaced, "this is for a neighbour, whose file has no [contract]"));
    }
    let (written, contract) = (place.get_ref(), contract(source, place, &gates(source, &file.gates)?, own)?);
    let by_default = written.grantors.is_empty() && written.unlogged.is_none();
    for (applies, cause) in [
        (!written.from.is_empty(), "`from` must name every gate that may be discovered"),
        (by_default, "`unlogged` should be set, and hold the address of every gate that may be discovered"),
    ] {
        let warning = || source.error(place, format!("{cause}, or audits raise false alarms"));
        source.warn((file.discover && applies).then(warning));
    }
    let checklist = match (&written.checklist, &written.rpki_cache) {
        (Some(file), Some(cache)) => Some(Checklist { file: source.path(file), cache: source.path(cache) }),
        (None, None) => None,
        (Some(one), None) | (None, Some(one)) => {
            return Err(source.error(one, "`checklist` and `rpki_cache` go together"));
        }
    };
    Ok(Part::Tenant {
        grantor: contract.terms.scope.grantors().first().copied(),
        contract: contract.into(),
        checklist,
        abort_after_alarms: or(&file.abort_after_alarms, None, |alarms| {
            source.number(alarms, 1..=1000).map(Some)
        })?,
    })
}

fn contract(
    source: &Source,
    place: &Spanned<WrittenTerms>,
    gates: &[SocketAddr],
    (tenant, key): (&str, &Key),
) -> Checked<Contract> {
    let written = place.get_ref();
    let round =
        or(&written.round, DEFAULT_ROUND, |text| source.quantity(text, units::duration, "500ms", "10m"))?;
    let covers = [("payload", false), ("headers", true)];
    let scope = Scope {
        key: key.public(),
        prefixes: prefixes(source, &written.prefixes)?,
        path: path(source, written, gates)?,
        round_ms: round.as_millis() as u64,
        headers_only: or(&written.cover, false, |word| source.word(word, &covers))?,
        rules_key_sha256: Hex(sha256(&[&Party::rules_key(key, tenant)]).into()),
    };
    let (file, mut lists) = (source.path(&written.rules), BTreeMap::new());
    let rules =
        source.read_text(&file, Terms::MAX_BYTES as u64).map_err(|it| source.error(&written.rules, it))?;
    let (shown, mut read) = (file.display().to_string(), source.lists_beside(&file));
    // This gathers the lists that the rules name.
    Rules::read(&shown, &rules, &mut |name| {
        read(name).inspect(|(_, bytes)| drop(lists.insert(name.into(), weir_text::decode(bytes.clone()))))
    })?;
    let terms = Terms {
        version: Version,
        tenant: tenant.into(),
        rules_version: source.number(&written.version, 1..=i64::MAX)?,
        scope,
        // The same rules from another editor are the same terms.
        rules: rules.replace("\r\n", "\n"),
        lists: lists
            .into_iter()
            .map(|(name, text): (_, String)| (name, text.replace("\r\n", "\n")))
            .collect(),
        exempt: prefixes(source, &written.exempt)?,
        monitor: written.monitor,
        feeds: written.feeds,
        stateless: written.stateless,
    };
    let named = |(reason, fault): (_, Diagnostic)| Diagnostic {
        cause: format!("{reason}: {}", fault.cause),
        ..fault
    };
    let parsed = terms.compile(&shown).map_err(named)?;
    source.warn(parsed.warnings(&Written::all(&terms.scope.prefixes)));
    let swayed = parsed.rules().iter().find(|rule| rule.matches.reads_rewritable_fields());
    let cause = "a host can change `ttl` and `dscp` before the gate, and no log shows that";
    source.warn(swayed.map(|rule| Diagnostic::at(&shown, rule.line, cause)));
    let signed = Signed::new(&terms, key).and_then(|terms| Offer { terms, proof: None }.open());
    signed.map_err(|refusal| source.error(place, refusal))
}

fn path(source: &Source, written: &WrittenTerms, gates: &[SocketAddr]) -> Checked<weir_contract::Path> {
    let vlan = or(&written.vlan, None, |vlan| source.number(vlan, 1..=4094).map(Some))?;
    if written.grantors.is_empty() {
        let from = contracts::macs(source, &written.from)?.into_iter().map(Written).collect();
        let own = gates.iter().map(|gate| Written(Prefix::host(gate.ip().into()))).collect();
        let unlogged = or(&written.unlogged, own, |listed| prefixes(source, listed.get_ref()))?;
        return Ok(weir_contract::Path::Link { from, vlan, unlogged });
    }
    let cause = "this is for a path without `grantors`";
    let misplaced = written.vlan.as_ref().map(|place| source.error(place, cause));
    if let Some(error) = misplaced.or(written.unlogged.as_ref().map(|place| source.error(place, cause))) {
        return Err(error);
    }
    let addresses = |texts: &[Text], most: usize| {
        let mut all = Vec::new();
        for text in texts {
            let address = text.get_ref().trim().parse().map(Written).ok();
            let cause = format!("{} is not another IP address, of at most {most}", quote(text.get_ref()));
            let is_new = |address: &_| !all.contains(address) && all.len() < most;
            all.push(address.filter(is_new).ok_or_else(|| source.error(text, cause))?);
        }
        Ok(all)
    };
    Ok(weir_contract::Path::Tunnel {
        grantors: addresses(&written.grantors, TenantSettings::MAX_GRANTORS)?,
        from: addresses(&written.from, Party::MAX_GATES)?,
    })
}

fn prefixes(source: &Source, texts: &[Text]) -> Checked<Vec<Written<Prefix>>> {
    texts.iter().map(|text| source.prefix(text).map(Written)).collect()
}

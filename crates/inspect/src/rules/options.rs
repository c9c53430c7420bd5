//! A rule's header, and the options that concern neither payload nor packet headers.

use std::hash::{DefaultHasher, Hasher};
use std::time::Duration;

use weir_text::{printable, quote};

use super::Parsed;
use super::content::Payload;
use super::field::{Field, Test};
use super::rule::{Bit, Condition, Effect, Protocol, Rate, Rule, RuleAction, Scope, Threshold};
use super::syntax::{self, arguments, named, number, unquote, unsupported};
use super::variables::{Kind, Variables};

pub(super) fn parse_rule(line: &str, variables: &mut Variables) -> Parsed<Rule> {
    let (header, options) = line.split_once('(').unwrap_or((line, ")"));
    let (mut rule, mut payload) = (parse_header(header, variables)?, Payload::default());
    for (name, value) in syntax::options(options)? {
        add(&mut rule, &mut payload, &name, value).map_err(|cause| format!("{}: {cause}", quote(&name)))?;
    }
    if rule.sid == 0 {
        return Err("the rule has no sid".into());
    }
    if rule.priority == 0 {
        rule.priority = rule.classtype.as_deref().map_or(0, priority);
    }
    rule.chains = payload.finish()?;
    rule.shape = rule.find_shape();
    let has = |wanted: fn(&Test) -> bool| rule.tests.iter().any(wanted);
    rule.scope = if rule.shape.decoded {
        Scope::Stream
    } else if has(|test| matches!(test, Test::FragmentBits(_) | Test::Number(Field::FragmentOffset, _))) {
        Scope::Fragment
    } else if rule.chains.is_empty() || has(|test| matches!(test, Test::Number(Field::PayloadLen, _))) {
        Scope::Packet
    } else {
        rule.scope
    };
    Ok(rule)
}

fn parse_header(header: &str, variables: &mut Variables) -> Parsed<Rule> {
    let words = syntax::split_outside_lists(header, char::is_whitespace);
    let first = words.first().copied().unwrap_or_default();
    let action = match first.to_ascii_lowercase().as_str() {
        "alert" => RuleAction::Alert,
        "log" => RuleAction::Log,
        "pass" => RuleAction::Pass,
        "drop" | "block" => RuleAction::Drop,
        "sdrop" | "sblock" => RuleAction::SilentDrop,
        "reject" => RuleAction::Reject,
        _ => return Err(format!("{} starts neither a rule nor a variable", quote(first))),
    };
    let [_, protocol, src, sport, direction @ ("->" | "<>"), dst, dport] = words[..] else {
        return Err("the header is not `ACTION PROTOCOL ADDRESSES PORTS -> ADDRESSES PORTS`".into());
    };
    let protocol = match protocol.to_ascii_lowercase().as_str() {
        "tcp" => Protocol::Tcp,
        "udp" => Protocol::Udp,
        "icmp" => Protocol::Icmp,
        "ip" => Protocol::Ip,
        _ => return unsupported(protocol),
    };
    Ok(Rule {
        action,
        protocol,
        addresses: [variables.set(Kind::Addresses, src)?, variables.set(Kind::Addresses, dst)?],
        ports: [variables.set(Kind::Ports, sport)?, variables.set(Kind::Ports, dport)?],
        both_ways: direction == "<>",
        gid: 1,
        ..Rule::default()
    })
}

fn add(rule: &mut Rule, payload: &mut Payload, name: &str, value: &str) -> Parsed<()> {
    match name {
        "msg" => rule.msg = message(value)?,
        "sid" => rule.sid = number(value)?,
        "gid" => rule.gid = number(value)?,
        "rev" => rule.rev = number(value)?,
        "priority" => rule.priority = number(value)?,
        "classtype" => rule.classtype = Some(printable(value)),
        "metadata" | "reference" => {}
        "flow" => flow(rule, &value.to_ascii_lowercase())?,
        "flowbits" => flowbits(rule, value)?,
        "detection_filter" => match rate(value)? {
            (None, rate) => rule.detection_filter = Some(rate),
            _ => return unsupported("type"),
        },
        "threshold" => {
            let (kind, rate) = rate(value)?;
            rule.threshold = Some((kind.ok_or("it has no `type`")?, rate));
        }
        _ => match Test::parse(name, value)? {
            Some(test) => rule.tests.push(test),
            None => payload.add(name, value)?,
        },
    }
    Ok(())
}

fn message(value: &str) -> Parsed<String> {
    let (mut text, mut chars) = (String::new(), unquote(value)?.chars());
    while let Some(c) = chars.next() {
        match c {
            '\\' => text.extend(chars.next()),
            // After a lost quote or semicolon, the message would swallow the next option.
            '"' => return Err("a quote inside needs a backslash".into()),
            _ => text.push(c),
        }
    }
    Ok(printable(text))
}

fn flow(rule: &mut Rule, value: &str) -> Parsed<()> {
    for word in arguments(value) {
        let (field, wanted) = match word {
            "to_server" | "from_client" => (&mut rule.to_server, true),
            "to_client" | "from_server" => (&mut rule.to_server, false),
            "established" => (&mut rule.established, true),
            "not_established" => (&mut rule.established, false),
            "stateless" | "only_stream" => continue,
            "no_stream" => {
                rule.scope = Scope::Packet;
                continue;
            }
            _ => return unsupported(word),
        };
        if field.replace(wanted) == Some(!wanted) {
            return Err("it contradicts itself".into());
        }
    }
    Ok(())
}

fn flowbits(rule: &mut Rule, value: &str) -> Parsed<()> {
    let words = arguments(value);
    let command = words.first().copied().unwrap_or_default().to_ascii_lowercase();
    let bits = |names: &str, separator| names.split(separator).map(bit).collect::<Parsed<Vec<_>>>();
    match (command.as_str(), words.get(1..).unwrap_or_default()) {
        ("noalert", []) => rule.silent = true,
        ("reset", []) => rule.effects.push((Effect::Reset, 0)),
        ("isset" | "isnotset", [names]) => {
            let all = names.contains('&');
            let bits = bits(names, if all { '&' } else { '|' })?;
            // `isnotset,a&b` asks that neither is set, and `isnotset,a|b` that not both are.
            let negated = command == "isnotset";
            rule.conditions.push(Condition { bits, all: all != negated, negated });
        }
        // A group matters only to commands that are not supported.
        ("set", [names] | [names, _]) | ("unset" | "toggle", [names]) => {
            let effect = match command.as_str() {
                "set" => Effect::Set,
                "unset" => Effect::Unset,
                _ => Effect::Toggle,
            };
            rule.effects.extend(bits(names, '&')?.into_iter().map(|bit| (effect, bit)));
        }
        _ => return unsupported(value),
    }
    Ok(())
}

fn bit(name: &str) -> Parsed<Bit> {
    let name = name.trim();
    if name.is_empty() || name.contains(['&', '|', ' ']) {
        return Err(format!("{} is not a name", quote(name)));
    }
    let mut hasher = DefaultHasher::new();
    hasher.write(name.as_bytes());
    Ok(hasher.finish())
}

fn rate(value: &str) -> Parsed<(Option<Threshold>, Rate)> {
    let (mut kind, mut by_source, mut count, mut seconds) = (None, None, 0, 0_u32);
    for argument in arguments(&value.to_ascii_lowercase()) {
        let (name, value) = named(argument);
        match (name.as_str(), value) {
            ("type", "limit") => kind = Some(Threshold::Limit),
            ("type", "threshold") => kind = Some(Threshold::Every),
            ("type", "both") => kind = Some(Threshold::Both),
            ("track", "by_src" | "by_dst") => by_source = Some(value == "by_src"),
            ("count", _) => count = number(value)?,
            ("seconds", _) => seconds = number(value)?,
            _ => return unsupported(argument),
        }
    }
    let by_source = by_source.filter(|_| count > 0 && seconds > 0);
    let by_source = by_source.ok_or("it needs `track`, and a `count` and `seconds` above zero")?;
    Ok((kind, Rate { by_source, count, period: Duration::from_secs(seconds.into()) }))
}

/// The priorities that Snort's stock configuration gives to classes.
fn priority(classtype: &str) -> u32 {
    const CLASSES: [&str; 4] = [
        "attempted-admin attempted-user inappropriate-content policy-violation shellcode-detect \
         successful-admin successful-user trojan-activity unsuccessful-user web-application-attack \
         file-format malware-cnc client-side-exploit",
        "attempted-dos attempted-recon bad-unknown default-login-attempt denial-of-service misc-attack \
         non-standard-protocol rpc-portmap-decode successful-dos successful-recon-largescale \
         successful-recon-limited suspicious-filename-detect suspicious-login system-call-detect \
         unusual-client-port-connection web-application-activity sdf",
        "icmp-event misc-activity network-scan not-suspicious protocol-command-decode string-detect unknown",
        "tcp-connection",
    ];
    let found = (1..).zip(CLASSES).find(|(_, names)| names.split(' ').any(|name| name == classtype));
    found.map_or(0, |(priority, _)| priority)
}

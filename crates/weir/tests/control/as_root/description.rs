//! The OpenAPI description against the daemon and the manual, with `curl` as the client.

use serde_json::{Value, json};

use super::rig::Rig;
use crate::Run;

const MANUAL: &str = include_str!("../../../../../docs/control.md");
/// In an order in which each can succeed.
const METHODS: [&str; 5] = ["post", "put", "get", "patch", "delete"];

fn curl(rig: &Rig, method: &str, path: &str, body: &str) -> (u16, Value) {
    let options = "--silent --unix-socket /run/weir/control.sock --data-binary @- --write-out %{http_code}";
    let line = format!("{options} -X {} http://weir{path}", method.to_uppercase());
    let run = Run::of(rig.gate().command("curl"), &line, body.as_bytes());
    let (answer, status) = run.text().rsplit_once('\n').unwrap();
    (status.parse().unwrap(), serde_json::from_str(answer).unwrap_or_else(|_| json!(answer)))
}

fn name(path: &str) -> &'static str {
    match path.split('/').nth(2) {
        Some("rules") => "1",
        Some("escalations") => "blackhole",
        _ => "ids",
    }
}

/// A query and a body with which an operation succeeds in its turn.
fn request(rig: &Rig, operation: &str) -> (&'static str, Value) {
    let query = match operation {
        "explain" => "packet=src%20198.18.1.9%20dst%20198.18.2.9",
        "why" => "address=198.18.0.0/15",
        "undivert" | "deescalate" => "prefix=198.18.2.9",
        "samples" => "after=0",
        "readPolicy" | "setPolicy" | "resetPolicy" | "relearn" | "setRoster" => "tenant=six",
        _ => "",
    };
    let body = match operation {
        "addToFeed" => json!({ "items": ["198.18.9.1"], "for": "1m" }),
        "removeFromFeed" => json!({ "items": ["198.18.9.1"] }),
        "setLogLevel" => json!({ "level": "info" }),
        "createToken" => json!({ "read_only": true }),
        "addRules" => json!({ "rules": ["drop dport 1"], "first": true }),
        "setList" | "addToList" | "removeFromList" | "exempt" | "endExemptions" => {
            json!({ "prefixes": ["198.18.9.1"] })
        }
        "setTenants" => json!({ "files": [{ "name": "tenants.toml", "content": "" }] }),
        "divert" | "escalate" => json!({ "prefix": "198.18.2.9", "for": "1m" }),
        "setRoster" => json!({ "authorities": [] }),
        "setMonitor" => json!({ "on": true, "for": "1m" }),
        "setPolicy" => json!({ "lua": super::rig::POLICY }),
        "loadProgram" => json!({ "object": rig.gate().run("base64 /run/game.o").unwrap() }),
        _ => json!({}),
    };
    (query, body)
}

/// Knows the keywords that the description uses, and takes a member that it does not describe for a fault.
fn conforms(value: &Value, schema: &Value, description: &Value) -> bool {
    if let Some(reference) = schema["$ref"].as_str() {
        return conforms(value, description.pointer(&reference[1..]).unwrap(), description);
    }
    let (kind, inside) = match value {
        _ if schema["anyOf"].is_array() => {
            return schema["anyOf"]
                .as_array()
                .unwrap()
                .iter()
                .any(|choice| conforms(value, choice, description));
        }
        Value::Null => ("null", true),
        Value::Bool(_) => ("boolean", true),
        Value::Number(_) => ("integer", true),
        Value::String(_) => ("string", true),
        Value::Array(items) => {
            ("array", items.iter().all(|item| conforms(item, &schema["items"], description)))
        }
        Value::Object(members) => {
            let mut required = schema["required"].as_array().into_iter().flatten();
            let fits = |(name, member)| conforms(member, &schema["properties"][name], description);
            (
                "object",
                members.iter().all(fits) && required.all(|name| members.contains_key(name.as_str().unwrap())),
            )
        }
    };
    let allowed =
        schema["type"] == kind || schema["type"].as_array().is_some_and(|kinds| kinds.contains(&json!(kind)));
    *schema == true || allowed && inside
}

#[test]
#[ignore = "needs root"]
fn the_description_has_each_operation_that_is_served_and_no_other() {
    let rig =
        Rig::new("[bgp]\n[[uplink]]\nname = 'a'\ninterface = 'front'\nrate = '1gbit'\n[escalate.blackhole]");
    let _daemon = rig.start();
    rig.json("feed add ids 198.18.9.2");
    rig.json("token create other --tenant six");
    ["rule add drop --confirm-within 1h", "list set other 198.18.9.2", "exempt 198.18.9.2"]
        .iter()
        .for_each(|change| drop(rig.json(change)));
    rig.compile_program();
    assert_eq!(rig.reaches(), [false; 2]);
    let (description, mut operations) = (rig.json("openapi"), 0);
    let fits = |value: &Value, part: &Value| {
        part["content"]
            .as_object()
            .unwrap()
            .values()
            .all(|kind| conforms(value, &kind["schema"], &description))
    };
    for (path, described) in description["paths"].as_object().unwrap() {
        let target = path.replace("{name}", name(path));
        for method in METHODS {
            let Some(operation) = described.get(method) else {
                assert_eq!(curl(&rig, method, &target, "").0, 405, "{method} {path}");
                continue;
            };
            let (query, body) = request(&rig, operation["operationId"].as_str().unwrap());
            assert!(
                operation.get("requestBody").map_or(body == json!({}), |part| fits(&body, part)),
                "{path}"
            );
            let (status, answer) = curl(&rig, method, &format!("{target}?{query}"), &body.to_string());
            // No tenant has a contract or an incident, marks or `divert` here, and there is no cluster.
            let (due, kind) = match operation["operationId"].as_str().unwrap() {
                "endContract" | "readIncident" | "approve" | "undoIncident" => (404, "default"),
                "cluster" | "setTenants" | "setRoster" | "divert" => (409, "default"),
                _ => (200, "200"),
            };
            assert!(
                status == due && fits(&answer, &operation["responses"][kind]),
                "{method} {path}: {answer}"
            );
            let (status, answer) = curl(&rig, method, &format!("{target}?unknown=1"), &body.to_string());
            assert!(
                status == 400 && fits(&answer, &operation["responses"]["default"]),
                "{method} {path}: {answer}"
            );
            assert!(MANUAL.contains(&format!("| `{} {path}` |", method.to_uppercase())), "{method} {path}");
            operations += 1;
        }
    }
    assert_eq!(
        MANUAL.lines().filter(|line| line.starts_with("| `") && line.contains(" /")).count(),
        operations
    );
}

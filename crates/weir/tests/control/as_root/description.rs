//! The OpenAPI description against the daemon and the manual, with `curl` as the client.

use serde_json::{Value, json};

use super::rig::Rig;
use crate::Run;

const MANUAL: &str = include_str!("../../../../../docs/control.md");
/// In an order in which each can succeed.
const METHODS: [&str; 5] = ["post", "put", "get", "patch", "delete"];

fn curl(rig: &Rig, method: &str, path: &str, body: &str) -> (u16, Value) {
    let options = "--silent --unix-socket /run/weir/control.sock --data-binary @- --write-out %{http_code}";
    let line = format!("{options} -X {} http://weir{}", method.to_uppercase(), path.replace("{name}", "ids"));
    let run = Run::of(rig.gate().command("curl"), &line, body.as_bytes());
    let (answer, status) = run.text().rsplit_once('\n').unwrap();
    (status.parse().unwrap(), serde_json::from_str(answer).unwrap())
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
    let rig = Rig::new("[bgp]");
    let _daemon = rig.start();
    rig.json("feed add ids 198.18.9.2");
    rig.json("token create other --tenant six");
    let (description, mut operations) = (rig.json("openapi"), 0);
    let fits = |value: &Value, part: &Value| {
        conforms(value, &part["content"]["application/json"]["schema"], &description)
    };
    for (path, described) in description["paths"].as_object().unwrap() {
        for method in METHODS {
            let Some(operation) = described.get(method) else {
                assert_eq!(curl(&rig, method, path, "").0, 405, "{method} {path}");
                continue;
            };
            let body = match operation["operationId"].as_str().unwrap() {
                "addToFeed" => json!({ "items": ["198.18.9.1"], "for": "1m" }),
                "removeFromFeed" => json!({ "items": ["198.18.9.1"] }),
                "setLogLevel" => json!({ "level": "info" }),
                "createToken" => json!({ "read_only": true }),
                _ => json!({}),
            };
            assert!(
                operation.get("requestBody").map_or(body == json!({}), |part| fits(&body, part)),
                "{path}"
            );
            let query =
                if path == "/v1/explain" { "?packet=src%20198.18.1.9%20dst%20198.18.2.9" } else { "" };
            let (status, answer) = curl(&rig, method, &format!("{path}{query}"), &body.to_string());
            assert!(
                status == 200 && fits(&answer, &operation["responses"]["200"]),
                "{method} {path}: {answer}"
            );
            let (status, answer) = curl(&rig, method, &format!("{path}?unknown=1"), &body.to_string());
            assert!(
                status == 400 && fits(&answer, &operation["responses"]["default"]),
                "{method} {path}: {answer}"
            );
            assert!(MANUAL.contains(&format!("| `{} {path}` |", method.to_uppercase())), "{method} {path}");
            operations += 1;
        }
    }
    assert_eq!(
        MANUAL.lines().filter(|line| line.starts_with("| `") && line.contains(" /v1/")).count(),
        operations
    );
}

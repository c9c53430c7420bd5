//! The OpenAPI 3.1 description, made from the operations that are served and their types.

use std::collections::BTreeMap;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

use crate::Refusal;
use crate::api::{Access, Nothing, Operation, Route};

pub(super) struct Description {
    paths: BTreeMap<&'static str, BTreeMap<String, Value>>,
    schemas: SchemaGenerator,
}

impl Default for Description {
    fn default() -> Self {
        let settings =
            SchemaSettings::draft2020_12().with(|own| own.definitions_path = "/components/schemas".into());
        Self { paths: BTreeMap::new(), schemas: settings.into_generator() }
    }
}

impl Description {
    pub(super) fn add<Q: JsonSchema, B: JsonSchema, A: JsonSchema>(
        &mut self,
        operation: &Operation<Q, B, A>,
    ) {
        let query = Q::json_schema(&mut self.schemas).into();
        let body = (B::schema_id() != Nothing::schema_id()).then(|| self.content::<B>());
        let answer = self.content::<A>();
        self.describe(&operation.route, &query, body, answer);
    }

    pub(super) fn add_text(&mut self, route: &Route) {
        self.describe(route, &Value::Null, None, json!({ "text/plain": { "schema": { "type": "string" } } }));
    }

    pub(super) fn finish(mut self) -> Value {
        json!({
            "openapi": "3.1.0",
            "info": { "title": "Weir's control API", "version": env!("CARGO_PKG_VERSION") },
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            },
        })
    }

    fn describe(&mut self, route: &Route, query: &Value, body: Option<Value>, answer: Value) {
        let name = json!({ "name": "name", "in": "path", "required": true, "schema": { "type": "string" } });
        let in_query = query["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
            let required = query["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
            json!({ "name": name, "in": "query", "required": required, "schema": schema })
        });
        let parameters: Vec<_> =
            route.path.contains(Route::NAME).then_some(name).into_iter().chain(in_query).collect();
        let (callers, security) = match route.access {
            Access::Tenant => ("A tenant's token sees only its tenant.", json!([{}, { "token": [] }])),
            Access::Node => ("Not for a tenant's token.", json!([{}, { "token": [] }])),
            Access::Operator => ("Only on the Unix socket, without a token.", json!([])),
        };
        let mut described = json!({
            "operationId": route.id,
            "summary": route.summary,
            "description": callers,
            "security": security,
            "parameters": parameters,
            "responses": {
                "200": { "description": "Done", "content": answer },
                "default": { "description": "Refused", "content": self.content::<Refusal>() },
            },
        });
        if let Some(content) = body {
            described["requestBody"] = json!({ "required": true, "content": content });
        }
        self.paths.entry(route.path).or_default().insert(route.method.as_str().to_lowercase(), described);
    }

    fn content<T: JsonSchema>(&mut self) -> Value {
        json!({ "application/json": { "schema": self.schemas.subschema_for::<T>() } })
    }
}

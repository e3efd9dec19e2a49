//! Every operation of the API's description, against a real agent: its answer's shape, and who may call it.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::http::{Http, token};
use crate::support::{Agent, Node, Ran, wait_for, wait_until};

/// In the content, a diff, a delta's value, a key's value and a command's output, but in no name.
const PRIVATE: &str = "for-token-holders";

/// A node with something to say on every route.
struct Busy {
    agent: Agent,
    node: Node,
    /// A repair that overwrote content.
    repair: u64,
}

fn busy() -> Busy {
    let node = Node::new();
    let site = |version: u32| {
        format!(
            "modules: [outside]
on_failure: keep
vars: {{word: {PRIVATE}}}
files:
  '@HOST/motd': {{content: '{PRIVATE} {version}'}}
  '@HOST/later': {{content: \"{{{{ kv('later') }}}}\"}}
links:
  '@HOST/link': {{target: /{PRIVATE}/{version}}}
commands:
  breaks: {{run: 'echo {PRIVATE}; false', creates: '@HOST/never'}}
checks:
  fine: {{run: 'true'}}
"
        )
    };
    node.site_file("modules/outside/module.yaml", "provisioner: external\nfiles:\n  '@HOST/out': {template: t.j2}\n");
    node.site_file("modules/outside/t.j2", "{{ word }}\n");
    node.declare(&site(1).replace("; false", "; touch @HOST/never"));
    node.apply(3);
    node.declare(&site(2).replace("/never", "/never-again"));
    node.apply(1);
    node.ok(&["kv", "set", "app/color", PRIVATE]);

    let remote = node.dir.path().join("remote.git");
    Ran::of(Command::new("git").args(["init", "--bare", "-q"]).arg(&remote)).exits(0);
    let agent = node.agent(&["--push", remote.to_str().unwrap()]);
    node.replace("motd", format!("{PRIVATE} by hand"));
    let control = Http::control(&node);
    let repair = wait_for("the repair", || control.json("/v1/history?what=repaired")["events"][0]["seq"].as_u64());
    wait_for("the push", || control.json("/v1/status")["mirror"]["push"]["last"].as_str().map(drop));
    wait_until("the first pass", || control.json("/v1/status")["counts"]["pending"] == 0);
    Busy { agent, node, repair }
}

/// An operation as it is described, a call of it that succeeds with enough access, and that call's body.
fn calls(Busy { node, repair, .. }: &Busy) -> Vec<(&'static str, String, &'static str)> {
    let report = r#"{"node": "test-node", "module": "outside", "status": "waiting", "waits-for": ["x"]}"#;
    let calls = [
        ("GET /healthz", "", ""),
        ("GET /metrics", "", ""),
        ("GET /openapi.json", "", ""),
        ("GET /v1/status", "", ""),
        ("GET /v1/resources", "", ""),
        ("GET /v1/resources/{id}", "/v1/resources/command:breaks", ""),
        ("GET /v1/why", "/v1/why?of=@HOST/link", ""),
        ("GET /v1/history", "", ""),
        ("GET /v1/history/{seq}", "/v1/history/@SEQ", ""),
        ("GET /v1/history/{seq}/content", "/v1/history/@SEQ/content", ""),
        ("GET /v1/revisions", "", ""),
        ("GET /v1/revisions/{revision}/diff", "/v1/revisions/2/diff", ""),
        ("GET /v1/events", "/v1/events?after=0", ""),
        ("GET /v1/key", "", ""),
        ("GET /v1/fleet", "", ""),
        ("DELETE /v1/fleet/{node}", "/v1/fleet/test-node", ""),
        ("GET /v1/modules/{name}", "/v1/modules/outside", ""),
        ("POST /v1/reports", "", report),
        ("POST /v1/plan", "", ""),
        ("POST /v1/apply", "", r#"{"all": true}"#),
        ("POST /v1/confirm", "", r#"{"revision": 2}"#),
        ("POST /v1/rollback/plan", "", r#"{"revision": 1}"#),
        ("POST /v1/rollback", "", r#"{"revision": 1}"#),
        ("POST /v1/pause", "", r#"{"for": "1h"}"#),
        ("POST /v1/resume", "", ""),
        ("POST /v1/fetch", "", "anything"),
        ("GET /v1/kv", "", ""),
        ("GET /v1/kv/{key}", "/v1/kv/app/color", ""),
        ("PUT /v1/kv/{key}", "/v1/kv/app/color", "blue"),
        ("DELETE /v1/kv/{key}", "/v1/kv/app/color", ""),
        ("GET /v1/backup", "", ""),
        ("POST /v1/verify", "", ""),
        ("POST /v1/compact", "", ""),
        ("POST /v1/tokens", "", r#"{"name": "made"}"#),
        ("GET /v1/tokens", "", ""),
        ("DELETE /v1/tokens/{name}", "/v1/tokens/made", ""),
    ];
    let call = |(operation, path, body): (&'static str, &str, &'static str)| {
        let path = if path.is_empty() { operation.split_once(' ').unwrap().1 } else { path };
        (operation, node.expand(path).replace("@SEQ", &repair.to_string()), body)
    };
    calls.map(call).into()
}

fn described<'a>(api: &'a Value, operation: &str) -> &'a Value {
    let (method, path) = operation.split_once(' ').unwrap();
    &api["paths"][path][method.to_lowercase()]
}

/// Checks a value against the part of JSON Schema that the description uses. A field that is not described is wrong.
fn conforms(api: &Value, schema: &Value, value: &Value) -> Result<(), String> {
    let mut fields = BTreeSet::new();
    check(api, schema, value, &mut fields)?;
    let named = value.as_object().filter(|_| !fields.is_empty()).into_iter().flat_map(|object| object.keys());
    named
        .into_iter()
        .find(|name| !fields.contains(*name))
        .map_or(Ok(()), |name| Err(format!("{name} is not described")))
}

fn check(api: &Value, schema: &Value, value: &Value, fields: &mut BTreeSet<String>) -> Result<(), String> {
    let list = |key: &str| schema[key].as_array().into_iter().flatten();
    let require = |holds: bool| if holds { Ok(()) } else { Err(format!("{value} is not a {schema}")) };
    if let Some(reference) = schema["$ref"].as_str() {
        return check(api, api.pointer(&reference[1..]).expect(reference), value, fields);
    }
    list("allOf").try_for_each(|part| check(api, part, value, fields))?;
    require(schema["oneOf"].is_null() || list("oneOf").any(|one| check(api, one, value, fields).is_ok()))?;
    require(schema["enum"].is_null() || list("enum").any(|one| one == value))?;
    let is = |kind: &Value| match kind.as_str() {
        Some("null") => value.is_null(),
        Some("boolean") => value.is_boolean(),
        Some("integer") => value.is_u64() || value.is_i64(),
        Some("number") => value.is_number(),
        Some("string") => value.is_string(),
        Some("array") => value.is_array(),
        Some("object") => value.is_object(),
        _ => false,
    };
    require(schema["type"].is_null() || is(&schema["type"]) || list("type").any(is))?;
    require(list("required").all(|name| value.get(name.as_str().unwrap()).is_some()))?;
    for (name, part) in schema["properties"].as_object().into_iter().flatten() {
        fields.insert(name.clone());
        value.get(name).map_or(Ok(()), |field| conforms(api, part, field).map_err(|why| format!("{name}: {why}")))?;
    }
    value.as_array().into_iter().flatten().try_for_each(|item| conforms(api, &schema["items"], item))
}

#[test]
fn every_operation_answers_as_it_is_described() {
    let busy = busy();
    let control = Http::control(&busy.node);
    let api = control.json("/openapi.json");
    let paths = api["paths"].as_object().unwrap().iter();
    let operations = paths.flat_map(|(path, item)| {
        item.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    let calls = calls(&busy);
    assert_eq!(operations.collect::<BTreeSet<_>>(), calls.iter().map(|call| call.0.to_owned()).collect());
    for reference in regex::Regex::new(r##""\$ref":"#([^"]+)""##).unwrap().captures_iter(&api.to_string()) {
        assert!(api.pointer(&reference[1]).is_some(), "{} is not defined", &reference[1]);
    }

    let schema = |name: &str| json!({"$ref": format!("#/components/schemas/{name}")});
    assert!(conforms(&api, &schema("Status"), &control.json("/v1/history")).is_err());
    conforms(&api, &schema("Failure"), &control.get("/v1/history/999999").is(404).json()).unwrap();
    let mut events = control.stream("/v1/events?after=0");
    conforms(&api, &schema("EventView"), &events.event("history", |_| true).1).unwrap();
    conforms(&api, &schema("Status"), &events.event("status", |_| true).1).unwrap();

    for (operation, path, body) in calls {
        let response = control.request(operation.split(' ').next().unwrap(), &path).body(body).send().unwrap();
        let promised = &described(&api, operation)["responses"][response.status().as_str()];
        assert!(promised.is_object(), "{operation} gave {}: {:?}", response.status(), response.text());
        let kind = response.headers().get("content-type").map(|kind| kind.to_str().unwrap().split(';').next().unwrap());
        match kind {
            None => assert!(promised["content"].is_null(), "{operation} gave nothing"),
            Some(kind @ "application/json") => {
                let schema = &promised["content"][kind]["schema"];
                assert!(schema.is_object(), "{operation} gave JSON");
                conforms(&api, schema, &response.json().unwrap()).unwrap_or_else(|why| panic!("{operation}: {why}"));
            }
            Some(kind) => assert!(promised["content"][kind].is_object(), "{operation} gave {kind}"),
        }
    }
}

#[test]
fn every_route_keeps_to_the_access_that_it_names() {
    const OPEN: &str = "/healthz /metrics /openapi.json /v1/status /v1/resources /v1/resources/{id} /v1/why /v1/history \
                        /v1/history/{seq} /v1/revisions /v1/revisions/{revision}/diff /v1/events /v1/fleet";
    let busy = busy();
    let anyone = Http::to(&busy.agent);
    let reader = anyone.token(&token(&busy.node, &["reader", "--read-only"]));
    let writer = anyone.token(&token(&busy.node, &["writer"]));
    let api = anyone.json("/openapi.json");
    let read = |http: &Http, path: &str| match path.starts_with("/v1/events") {
        true => http
            .stream(path)
            .event("history", |event| event["what"] == "failed" && event["id"].is_string())
            .1
            .to_string(),
        false => http.get(path).is(200).text(),
    };

    let mut private = BTreeSet::new();
    for (operation, path, body) in calls(&busy) {
        let (method, route) = operation.split_once(' ').unwrap();
        let needs = match method {
            _ if route.starts_with("/v1/tokens") => Some("control"),
            "GET" if OPEN.split_whitespace().any(|open| open == route) => None,
            "GET" => Some("read-only"),
            _ => Some("full"),
        };
        assert_eq!(described(&api, operation)["security"][0]["token"][0].as_str(), needs, "{operation}");
        anyone.token("hf_wrong").send(method, &path, body).fails(401, "unauthorized");
        match needs {
            None => assert!(!read(&anyone, &path).contains(PRIVATE), "{operation}: {}", read(&anyone, &path)),
            Some(_) => drop(anyone.send(method, &path, body).fails(401, "unauthorized")),
        }
        match needs {
            None | Some("read-only") => private.extend(read(&reader, &path).contains(PRIVATE).then_some(route)),
            _ => drop(reader.send(method, &path, body).fails(403, "forbidden")),
        }
        if needs == Some("control") {
            writer.send(method, &path, body).fails(403, "forbidden");
        }
    }
    // What was withheld above is really there to be seen.
    for route in ["/v1/status", "/v1/resources", "/v1/why", "/v1/history", "/v1/history/{seq}", "/v1/events", "/v1/kv"]
    {
        assert!(private.contains(route), "{route} is not among {private:?}");
    }
    let status = anyone.json("/v1/status");
    assert_eq!((&status["revision"], &status["pauses"]), (&json!(2), &json!([])));
    assert_eq!(reader.get("/v1/kv/app/color").text(), PRIVATE);

    let site = json!({"site": busy.node.site()}).to_string();
    for path in ["/v1/plan", "/v1/apply"] {
        writer.send("POST", path, site.as_str()).fails(403, "forbidden");
        writer.send("POST", path, "").is(200);
    }
}

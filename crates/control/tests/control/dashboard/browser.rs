//! Headless Chromium, through chromedriver's WebDriver protocol.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

pub(super) const TAB: &str = "\u{e004}";
pub(super) const ENTER: &str = "\u{e007}";

const DEADLINE: Duration = Duration::from_secs(90);
/// With the pipe, Chromium ends when its driver does. No name resolves, so nothing can leave the machine.
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --remote-debugging-pipe";
const NO_NAMES: &str = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1";

pub(super) struct Browser {
    driver: Child,
    port: u16,
    session: String,
    home: TempDir,
}

impl Browser {
    pub(super) fn new() -> Self {
        let home = TempDir::new().unwrap();
        // It takes a free IPv6 port, and gives up if that one is in use in IPv4.
        let (driver, port) = (0..5).find_map(|_| start_driver(&home)).expect("chromedriver did not start");
        let mut browser = Self { driver, port, session: String::new(), home };

        let profile = format!("--user-data-dir={}", browser.home.path().join("profile").display());
        let mut args: Vec<_> = FLAGS.split_whitespace().chain([NO_NAMES, &profile]).collect();
        args.extend(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({
            "goog:chromeOptions": { "args": args },
            "goog:loggingPrefs": { "browser": "SEVERE", "performance": "ALL" },
        });
        let made = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session = format!("/{}", made["sessionId"].as_str().unwrap());
        browser.resize(1920, 1080);
        browser.go("about:blank");
        browser.requests();
        browser
    }

    pub(super) fn go(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    pub(super) fn reload(&self) {
        self.post("/refresh", json!({}));
    }

    pub(super) fn resize(&self, width: u32, height: u32) {
        let params = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.post(
            "/goog/cdp/execute",
            json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": params }),
        );
    }

    /// A promise is waited for.
    pub(super) fn eval(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    pub(super) fn text(&self, selector: &str) -> String {
        let text = self.eval(&format!("document.querySelector({})?.textContent ?? ''", json!(selector)));
        text.as_str().unwrap().replace('\u{a0}', " ")
    }

    pub(super) fn count(&self, selector: &str) -> u64 {
        self.eval(&format!("document.querySelectorAll({}).length", json!(selector))).as_u64().unwrap()
    }

    /// Waits until the element holds all of the texts.
    #[track_caller]
    pub(super) fn sees(&self, selector: &str, texts: &[&str]) {
        let holds = |found: String| texts.iter().all(|text| found.contains(text));
        let seen = comes_true(|| holds(self.text(selector)));
        assert!(seen, "{selector} lacks one of {texts:?}: {}\n{:?}", self.text(selector), self.errors());
    }

    pub(super) fn click(&self, selector: &str) {
        wait_until(selector, || self.count(selector) > 0);
        let found = self.post("/element", json!({ "using": "css selector", "value": selector }));
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{id}/click"), json!({}));
    }

    pub(super) fn press(&self, keys: &str) {
        let strokes = keys
            .chars()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        let keyboard = json!({ "type": "key", "id": "keys", "actions": strokes.collect::<Value>() });
        self.post("/actions", json!({ "actions": [keyboard] }));
    }

    pub(super) fn focused(&self) -> String {
        self.text(":focus-visible")
    }

    pub(super) fn tab_to(&self, text: &str) {
        let reached = (0..50).any(|_| {
            self.press(TAB);
            self.focused() == text
        });
        assert!(reached, "the tab key does not reach {text}");
    }

    /// The addresses that pages have asked for since the last call.
    pub(super) fn requests(&self) -> Vec<String> {
        let events =
            self.log("performance").into_iter().map(|text| serde_json::from_str::<Value>(&text).unwrap());
        let sent = events.filter(|event| event["message"]["method"] == "Network.requestWillBeSent");
        sent.map(|event| event["message"]["params"]["request"]["url"].as_str().unwrap().into()).collect()
    }

    /// Exceptions and breaches of the content security policy since the last call.
    pub(super) fn errors(&self) -> Vec<String> {
        self.log("browser").into_iter().filter(|text| !text.contains("Failed to load resource")).collect()
    }

    fn log(&self, kind: &str) -> Vec<String> {
        let entries = self.post("/se/log", json!({ "type": kind }));
        entries.as_array().unwrap().iter().map(|entry| entry["message"].as_str().unwrap().into()).collect()
    }

    fn post(&self, path: &str, body: Value) -> Value {
        self.send("POST", path, &body.to_string()).unwrap()
    }

    fn send(&self, method: &str, path: &str, body: &str) -> Result<Value> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port))?;
        stream.set_read_timeout(Some(DEADLINE))?;
        let head = format!("{method} /session{}{path} HTTP/1.1\r\nHost: 127.0.0.1", self.session);
        stream.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
        let mut reader = BufReader::new(stream);
        let head: Vec<_> =
            (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let length = head
            .iter()
            .find_map(|line| line.to_lowercase().strip_prefix("content-length:")?.trim().parse().ok());
        let mut answer: Value =
            serde_json::from_reader(reader.take(length.context("chromedriver gave no answer")?))?;
        ensure!(head[0].contains(" 200 "), "{path} {body}: {}", answer["value"]["message"]);
        Ok(answer["value"].take())
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.send("DELETE", "", "").ok();
        self.driver.kill().ok();
        self.driver.wait().ok();
    }
}

#[track_caller]
pub(super) fn wait_until(what: &str, condition: impl Fn() -> bool) {
    assert!(comes_true(condition), "waited in vain for {what}");
}

fn start_driver(home: &TempDir) -> Option<(Child, u16)> {
    let mut driver = Command::new("chromedriver")
        .arg("--port=0")
        .envs(["HOME", "TMPDIR"].map(|name| (name, home.path())))
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .expect("chromedriver is missing: run scripts/install-deps.sh test");
    let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines().map_while(Result::ok);
    let port =
        lines.find_map(|line| line.split_once("successfully on port ")?.1.trim_end_matches('.').parse().ok());
    let Some(port) = port else {
        driver.wait().ok();
        return None;
    };
    thread::spawn(move || lines.count());
    Some((driver, port))
}

fn comes_true(condition: impl Fn() -> bool) -> bool {
    let end = Instant::now() + DEADLINE;
    while !condition() {
        if Instant::now() > end {
            return false;
        }
        thread::sleep(Duration::from_millis(50));
    }
    true
}

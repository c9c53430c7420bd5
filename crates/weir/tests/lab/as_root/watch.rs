//! `weir demo --watch`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use serde_json::Value;

use super::{eventually, share_turn};
use crate::WEIR;

#[test]
#[ignore = "needs root"]
fn the_labs_dashboard_is_on_loopback_and_needs_a_token() {
    let _turn = share_turn();
    let arguments = "demo --watch 2m --port 0 --seconds 1 --json".split(' ');
    let mut demo = Command::new(WEIR).args(arguments).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(demo.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let outcome = std::panic::catch_unwind(|| {
        let urls: Value = serde_json::from_str(&line).unwrap();
        let (origin, token) = urls["dashboard"].as_str().unwrap().split_once("/#token=").unwrap();
        assert!(origin.starts_with("http://127.0.0.1:"));
        let get = |path: &str, token: &str| {
            let mut curl = Command::new("curl");
            curl.args([
                "--disable",
                "--silent",
                "--noproxy",
                "*",
                "--oauth2-bearer",
                token,
                &format!("{origin}{path}"),
            ]);
            String::from_utf8(curl.output().unwrap().stdout).unwrap()
        };
        assert!(
            get("/", "none").contains("<html") && get("/v1/incidents", "none").contains("unknown or revoked")
        );
        eventually("a rule is suggested", || get("/v1/incidents", token).contains("drop dst"));
    });
    demo.kill().and_then(|()| demo.wait()).unwrap();
    outcome.unwrap();
}

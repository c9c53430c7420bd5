//! A member's file, and a file of tenants on its way to the cluster.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;

use tempfile::TempDir;

use crate::{Run, WEIR};

const MEMBER: &str = "[network]\nfront = ['eth0']\n[cluster]\nname = 'a'\netcd = ['https://127.0.0.1:2379']
ca_file = 'own.pem'\ncertificate_file = 'own.pem'\nkey_file = 'own.key'\n";
const TENANT: &str = "[[tenant]]\nname = 'web'\nprefixes = ['198.18.2.0/24']\nlink = '1gbit'\n";

fn folder() -> TempDir {
    let (folder, own) = (TempDir::new().unwrap(), rcgen::generate_simple_self_signed([]).unwrap());
    fs::write(folder.path().join("own.pem"), own.cert.pem()).unwrap();
    fs::write(folder.path().join("own.key"), own.signing_key.serialize_pem()).unwrap();
    folder
}

fn run(folder: &TempDir, line: &str, text: &str) -> Run {
    fs::write(folder.path().join("weir.toml"), text).unwrap();
    let mut command = Command::new(WEIR);
    command.current_dir(folder.path());
    Run::of(command, line, b"")
}

#[test]
fn a_members_file_is_checked_without_etcd_and_each_fault_has_its_line() {
    let folder = folder();
    assert_eq!(run(&folder, "check --json", MEMBER).json()["tenants"], 0);
    for (text, cause) in [
        (MEMBER.replace("'a'", "'a/b'"), "4: `a/b` is not 1 to 63 letters"),
        (MEMBER.replace("https", "http"), "5: `http://127.0.0.1:2379` is not https://HOST:PORT"),
        (MEMBER.replace("'https://127.0.0.1:2379'", ""), "5: name 1 to 16 members of etcd"),
        (
            MEMBER.replace("2379'", "2379', 'HTTPS://127.0.0.1:2379/'"),
            "5: this member of etcd is listed twice",
        ),
        (MEMBER.replacen("own.pem", "none.pem", 1), "6: none.pem: "),
        (MEMBER.replace("own.key", "/dev/null"), "8: /dev/null: holds no unencrypted private key"),
        (format!("{MEMBER}lease = '2500ms'"), "9: etcd counts a lease in whole seconds"),
        (format!("{MEMBER}prefix = '/'"), "9: a prefix has 1 to 128 characters"),
        (format!("{MEMBER}addresses = ['198.18.0.0/24']"), "9: `198.18.0.0/24` is not a host's address"),
        (format!("{MEMBER}{TENANT}"), "10: tenants and programs are the cluster's"),
    ] {
        run(&folder, "check", &text).refused(&format!("weir.toml:{cause}"));
    }
}

#[test]
fn tenants_travel_with_the_files_that_they_name_but_without_keys() {
    let folder = folder();
    let keys =
        "rules = 'own.rules'\nrules_key_file = 'own.key'\ngrantor = '198.18.3.1'\nkey_file = 'own.key'";
    let lua = "local listed = weir.prefixes '@lua.txt'\nfunction decide() return weir.decline {} end";
    for (name, text) in [
        ("weir.toml", format!("{TENANT}{keys}\npolicy_file = 'own.lua'").as_bytes()),
        ("own.rules", b"drop src @own.txt"),
        ("own.txt", b"198.18.9.1 # Z\xfcrich"),
        ("own.lua", lua.as_bytes()),
        ("lua.txt", b"198.18.9.2"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let socket = UnixListener::bind(folder.path().join("own.sock")).unwrap();
    let daemon = std::thread::spawn(move || body_of(socket.accept().unwrap().0));
    let text = fs::read_to_string(folder.path().join("weir.toml")).unwrap();
    run(&folder, "ctl --socket own.sock tenants set weir.toml", &text).refused("no answer from own.sock");
    let sent = daemon.join().unwrap();
    let files = sent["files"].as_array().unwrap().iter();
    let files: Vec<_> = files.map(|it| (it["name"].as_str().unwrap(), it["base64"] == true)).collect();
    let names = ["lua.txt", "own.lua", "own.rules", "own.txt", "tenants.toml"];
    assert_eq!(files, names.map(|name| (name, name == "own.txt")));

    for (text, cause) in [
        (format!("{TENANT}{keys}\nsource = '198.18.3.2'"), "weir.toml:9: each gate has its own"),
        (format!("{TENANT}rules = 'none.rules'"), "weir.toml:5: none.rules: "),
        (MEMBER.into(), "weir.toml: there is no [[tenant]]"),
    ] {
        run(&folder, "ctl --socket own.sock tenants set weir.toml", &text)
            .refused(&format!("error: {cause}"));
    }
}

/// Reads a request, and hangs up.
fn body_of(mut stream: UnixStream) -> serde_json::Value {
    stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").unwrap();
    let mut request = BufReader::new(stream);
    (&mut request).lines().find(|line| line.as_ref().unwrap().is_empty());
    serde_json::Deserializer::from_reader(request).into_iter().next().unwrap().unwrap()
}

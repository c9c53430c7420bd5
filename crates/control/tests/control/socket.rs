use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};

use tempfile::TempDir;
use weir_control::Socket;

use crate::rig::{Rig, add};

fn cause(outcome: anyhow::Result<Socket>) -> String {
    format!("{:#}", outcome.err().expect("it was bound"))
}

#[test]
fn only_the_owner_and_a_named_group_may_connect() {
    let folder = TempDir::new().unwrap();
    let (path, group) = (folder.path().join("run/socket"), folder.path().metadata().unwrap().gid());
    for (name, mode) in [(None, 0o600), (Some(group.to_string()), 0o660)] {
        let socket = Socket::bind(&path, name.as_deref()).unwrap();
        let found = path.metadata().unwrap();
        assert_eq!((found.mode() & 0o777, found.gid()), (mode, group));
        drop(socket);
        assert!(!path.exists());
    }
    assert!(cause(Socket::bind(&path, Some("no-such-group"))).contains("no group `no-such-group`"));
}

#[test]
fn a_stale_socket_is_replaced_and_a_live_one_or_another_file_is_not() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("socket");
    drop(UnixListener::bind(&path).unwrap());
    // A child that another test is starting holds the old listener for a moment.
    let retry =
        |_| Socket::bind(&path, None).inspect_err(|_| std::thread::sleep(crate::rig::PATIENCE / 100)).ok();
    let live = (0..100).find_map(retry).unwrap();
    assert!(cause(Socket::bind(&path, None)).contains("another process listens"));
    UnixStream::connect(&path).unwrap();

    drop(live);
    fs::write(&path, "mine").unwrap();
    assert!(cause(Socket::bind(&path, None)).contains("not a socket"));
    assert_eq!(fs::read_to_string(&path).unwrap(), "mine");
}

#[test]
fn a_handler_learns_the_callers_user_and_process_and_the_name_as_it_was_given() {
    let rig = Rig::new();
    let caller = format!("uid {} pid {}", rig.folder.path().metadata().unwrap().uid(), std::process::id());
    assert_eq!(add(&rig.local(), Some("a&b"), 1).unwrap().warnings, [&caller, "a&b", "a b/é"]);
}

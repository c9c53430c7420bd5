//! The Debian package, unpacked.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Run, WEIR};

pub(crate) struct Package {
    pub file: PathBuf,
    pub root: PathBuf,
    _folder: TempDir,
}

impl Package {
    pub(crate) fn build() -> Self {
        let folder = TempDir::new().unwrap();
        let recipe = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../packaging/debian/build.sh");
        let file = Run::of(Command::new(recipe).arg(WEIR).arg(folder.path())).text().trim().into();
        let root = folder.path().join("root");
        Run::of(Command::new("dpkg-deb").arg("--extract").args([&file, &root])).text();
        Self { file, root, _folder: folder }
    }

    fn read(&self, name: &str) -> String {
        Run::of(Command::new("gzip").arg("-dcf").arg(self.root.join(name))).text()
    }
}

#[test]
fn the_package_holds_all_that_an_operator_needs() {
    let package = Package::build();
    let depends = Run::of(Command::new("dpkg-deb").arg("--field").arg(&package.file).arg("Depends")).text();
    assert!(depends.starts_with("libc6 (>= "), "{depends}");
    for (name, text) in [
        ("usr/include/weir/weir.h", "#define"),
        ("usr/share/weir/policies/web.lua", "function decide"),
        ("usr/share/doc/weir/copyright", "Permission is hereby granted"),
        ("usr/share/doc/weir/third-party.gz", "Mike Pall"),
        ("usr/share/doc/weir/manual/install.md", "weir doctor"),
        ("usr/share/man/man1/weir-policy-test.1.gz", ".SH OPTIONS"),
        ("usr/share/zsh/vendor-completions/_weir", "router-config"),
        ("usr/share/fish/vendor_completions.d/weir.fish", "router-config"),
    ] {
        assert!(package.read(name).contains(text), "{name}");
    }
    let weir = package.root.join("usr/bin/weir");
    Run::of(Command::new(&weir).arg("check").arg(package.root.join("usr/share/doc/weir/examples/weir.toml")))
        .text();

    let commands = completions(&package, "weir ''");
    assert!(commands.contains(&"doctor".into()) && !commands.contains(&"manuals".into()), "{commands:?}");
    for command in commands.iter().filter(|word| !word.starts_with('-')) {
        assert!(package.read(&format!("usr/share/man/man1/weir-{command}.1.gz")).contains(".SH SYNOPSIS"));
    }
    assert_eq!(completions(&package, "weir router-config --i"), ["--interface"]);

    // Only here does the unit's program exist.
    let unit =
        package.read("usr/lib/systemd/system/weir.service").replace("/usr/bin/weir", weir.to_str().unwrap());
    let moved = package.root.join("weir.service");
    fs::write(&moved, unit).unwrap();
    // It makes a folder in /run, where systemd has not.
    let script = r#"mount -t tmpfs run /run && exec systemd-analyze verify --man=no "$0""#;
    let verdict =
        Run::of(Command::new("unshare").args(["--map-root-user", "--mount", "sh", "-c", script]).arg(moved));
    assert!(verdict.status == Some(0) && !verdict.stderr.contains("weir.service"), "{verdict:?}");
}

/// What bash offers for the last of these words.
fn completions(package: &Package, words: &str) -> Vec<String> {
    let script = format!(
        r#"source "$0"; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _weir weir "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
    );
    let file = package.root.join("usr/share/bash-completion/completions/weir");
    Run::of(Command::new("bash").args(["-c", &script]).arg(file))
        .text()
        .split_whitespace()
        .map(String::from)
        .collect()
}

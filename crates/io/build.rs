//! Compiles the XDP steering program, which the library embeds.

use std::env;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

const SOURCE: &str = "../../bpf/steer.c";

fn main() -> ExitCode {
    println!("cargo::rerun-if-changed={SOURCE}");
    println!("cargo::rerun-if-changed=../../bpf/bridge.h");
    println!("cargo::rerun-if-changed=../../bpf/local.h");
    println!("cargo::rerun-if-env-changed=CLANG");
    match compile() {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!(
                "Cannot compile bpf/steer.c: {cause}.\n\
                 It needs clang and libbpf's headers: `sudo apt-get install clang libbpf-dev`.\n\
                 If your clang has another name, give it in the environment variable CLANG."
            );
            ExitCode::FAILURE
        }
    }
}

fn compile() -> Result<(), String> {
    let from_cargo = |name| env::var(name).map_err(|error| format!("{name}: {error}"));
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".into());
    let target = if from_cargo("CARGO_CFG_TARGET_ENDIAN")? == "big" { "bpfeb" } else { "bpfel" };
    let status = Command::new(&clang)
        .args(["-target", target, "-O2", "-g", "-Wall", "-Wextra", "-fdebug-compilation-dir=."])
        // Debian keeps <asm/types.h> in a folder that clang searches only when it compiles for the host.
        .args(["-idirafter", &format!("/usr/include/{}-linux-gnu", env::consts::ARCH)])
        .args(["-c", SOURCE, "-o"])
        .arg(PathBuf::from(from_cargo("OUT_DIR")?).join("steer.o"))
        .status()
        .map_err(|error| format!("`{clang}` did not start ({error})"))?;
    if status.success() { Ok(()) } else { Err(format!("`{clang}` ended with {status}")) }
}

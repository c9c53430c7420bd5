//! A folder with images, keys, settings and a TPM.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;
use weir_attest::tpm::Simulator;

const WEIR: &str = env!("CARGO_BIN_EXE_weir");

const INTERFACES: &str = r#"
interface = [
    { mac = "52:54:00:00:00:09", side = "management", addresses = ["198.18.9.15/24"] },
    { mac = "52:54:00:00:00:00", side = "front", addresses = ["198.18.0.1/24", "2001:db8::1/64"], mtu = 1500 },
    { mac = "52:54:00:00:00:01", side = "back", addresses = ["198.18.2.1/24"] },
]
route = [{ to = "198.18.1.0/24", via = "198.18.2.2" }]
"#;

pub(crate) struct Workshop(TempDir);

impl Workshop {
    pub(crate) fn new() -> Self {
        let shop = Self(TempDir::new().unwrap());
        drop(Simulator::start(&shop.path("tpm"), &shop.path("maker")).unwrap());
        shop.write(
            "any.toml",
            shop.succeed("attest policy --tpm-simulator tpm/roots.pem --lowest-level simulated"),
        );
        let owner = shop.succeed("attest keygen owner.key");
        shop.write("settings.toml", format!("# weir-settings-1\nowner = '''\n{owner}'''{INTERFACES}"));
        shop.succeed("appliance settings settings.toml settings.img");
        shop
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.0);
        command
    }

    pub(crate) fn succeed(&self, line: &str) -> String {
        succeeded(self.command(WEIR).args(line.split_whitespace()).output().unwrap())
    }

    /// Returns the error.
    pub(crate) fn fail(&self, line: &str) -> String {
        let output = self.command(WEIR).args(line.split_whitespace()).output().unwrap();
        assert!(!output.status.success(), "{line}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// Whatever the exit status.
    pub(crate) fn json(&self, line: &str) -> Value {
        let output = self.command(WEIR).args(line.split_whitespace()).arg("--json").output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{line}: {output:?}"))
    }

    /// Makes the folder `name`, and `name.efi`.
    pub(crate) fn build(&self, name: &str) {
        self.script("root.sh", &[WEIR, name]);
        self.script("pack.sh", &[name, &format!("{name}.efi")]);
    }

    pub(crate) fn script(&self, name: &str, arguments: &[&str]) {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../packaging/appliance").join(name);
        succeeded(self.command(path).args(arguments).output().unwrap());
    }

    /// With their libraries.
    pub(crate) fn add_programs(&self, folder: &str, programs: &[&str]) {
        let listed = succeeded(self.command("ldd").args(programs).output().unwrap());
        for file in listed.split([' ', '\t', '\n', ':']).filter(|word| word.starts_with('/')) {
            fs::copy(file, self.path(&format!("{folder}/root{file}"))).expect(file);
        }
    }
}

#[track_caller]
fn succeeded(output: Output) -> String {
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{stdout}{stderr}");
    stdout
}

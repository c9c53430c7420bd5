use weir_decrypt::Side::Client;
use weir_decrypt::{KeyLogError, KeyStore, Status, Why};

use crate::link::{Peers, TLS12, TLS13, hex};

fn line(connection: u8) -> String {
    format!("CLIENT_RANDOM {} {}", hex(&[connection; 32]), "5e".repeat(48))
}

#[test]
fn case_spacing_and_a_byte_order_mark_do_not_matter() {
    let mut link = Peers::new(TLS13).link(Client, 0);
    link.edit_line = |line| {
        let (label, rest) = line.split_once(' ')?;
        Some(format!("\u{feff}{}\t {}\r\n", label.to_lowercase(), rest.to_uppercase()))
    };
    link.converse();
}

#[test]
fn a_bad_line_names_its_fault_and_spares_the_others() {
    let good = line(1);
    for (bad, error) in [
        (good[..50].to_owned(), KeyLogError::Fields),
        (format!("{good} more"), KeyLogError::Fields),
        (good.replacen("01", "", 1), KeyLogError::Random),
        (good.replacen("01", "+1", 1), KeyLogError::Random),
        (good.replacen("5e", "é", 1), KeyLogError::SecretDigits),
        (good.replacen("5e", "", 16), KeyLogError::SecretLength(64)),
    ] {
        let mut keys = KeyStore::default();
        let text = format!("# {good}\r\n\r\nEXPORTER_SECRET 0 0\n{bad}\r{}", line(2));
        assert_eq!((keys.add_text(text), keys.len()), (Err(error), 1));
        assert_eq!(format!("{keys:?}"), "KeyStore { connections: 1, .. }");
    }
}

#[test]
fn the_oldest_connection_is_forgotten() {
    for (newer, status) in [(3, Status::Clear), (4, Status::Opaque(Why::NoKeys))] {
        let mut link = Peers::new(TLS12).link(Client, 0);
        (link.keys, link.edit_line) = (KeyStore::with_limit(4), |_| None);
        link.settle();
        link.keys.add_text(link.log.0.lock().unwrap().join("\n")).unwrap();
        (0..newer).for_each(|connection| link.keys.add_text(line(connection)).unwrap());
        assert_eq!((link.send(Client, b"request"), link.keys.len()), (status, 4));
    }
}

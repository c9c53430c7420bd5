//! The rules for `tpm-appliance`, on imitated boots.

use weir_attest::tpm::Image;
use weir_attest::{Allowed, Appraisal, Context, Hex, Level, Policy, Reason, Refusal};

use crate::mock::chip::{Chip, log, quote_of};
use crate::mock::{NOW, put};
use crate::rig::{claim, reason, sha256};

const FIRMWARE: [(u32, &str); 4] =
    [(0, "firmware"), (2, "drivers"), (4, "Calling EFI Application from Boot Option"), (4, "\0\0\0\0")];
const BOOT: [(u32, &str); 2] = [(4, "image"), (4, "kernel")];

fn policy(chip: &Chip) -> Policy {
    let facts = chip.evidence(&claim(), &log(&FIRMWARE)).report.facts().unwrap();
    let boot = BOOT.map(|event| Hex(sha256(event.1.as_bytes()).into()));
    let allowed = vec![Allowed {
        tpm_ids: vec![Hex(Chip::ID.into())],
        ..Allowed::appliance("gate", None, &facts, boot.into())
    }];
    Policy { lowest_level: Level::TpmAppliance, any_measurement: false, allowed, ..chip.policy() }
}

fn after(parts: &[&[(u32, &str)]]) -> Result<Appraisal, Refusal> {
    let (chip, claim) = (Chip::new(), claim());
    policy(&chip).appraise(&chip.evidence(&claim, &log(&parts.concat())), &claim, &Context::at(NOW))
}

#[test]
fn the_pinned_image_on_pinned_firmware_is_an_appliance() {
    let [code, drivers, calling, separator] = FIRMWARE;
    for firmware in [&FIRMWARE[..], &[code, drivers, separator, calling], &[code, drivers, separator]] {
        assert_eq!(after(&[firmware, &BOOT, &[(9, "initrd")]]).unwrap().level, Level::TpmAppliance);
    }
}

#[test]
fn a_genuine_tpm_on_another_board_is_refused_whatever_it_was_fed() {
    let (chip, claim) = (Chip::new(), claim());
    let evidence = chip.evidence(&claim, &log(&[&FIRMWARE[..], &BOOT].concat()));
    for listed in [vec![Hex(vec![1; 32])], Vec::new()] {
        let mut policy = policy(&chip);
        policy.allowed[0].tpm_ids = listed;
        assert_eq!(reason(policy.appraise(&evidence, &claim, &Context::at(NOW))), Reason::UnknownTpm);
    }
}

#[test]
fn a_changed_image_is_refused() {
    assert_eq!(reason(after(&[&FIRMWARE, &[(4, "imagf"), (4, "kernel")]])), Reason::UnknownMeasurement);
}

#[test]
fn another_image_that_extends_the_same_values_is_refused() {
    assert_eq!(reason(after(&[&FIRMWARE, &[(4, "impostor")], &BOOT])), Reason::ForeignBoot);
}

#[test]
fn a_program_that_ran_after_the_image_gave_up_is_refused() {
    assert_eq!(reason(after(&[&FIRMWARE, &BOOT, &[(4, "impostor")]])), Reason::ForeignBoot);
    assert_eq!(reason(after(&[&FIRMWARE, &BOOT[..1]])), Reason::ForeignBoot);
}

#[test]
fn other_firmware_or_an_added_option_rom_is_refused() {
    for pcr in [0, 2] {
        assert_eq!(reason(after(&[&FIRMWARE, &[(pcr, "more")], &BOOT])), Reason::UnknownFirmware);
    }
}

#[test]
fn an_added_command_line_or_extension_is_refused() {
    for pcr in [12, 13] {
        assert_eq!(reason(after(&[&FIRMWARE, &BOOT, &[(pcr, "init=/bin/sh")]])), Reason::AddedCommandLine);
    }
}

#[test]
fn leaving_a_pcr_or_the_log_out_hides_nothing() {
    let (chip, claim) = (Chip::new(), claim());
    let booted = log(&[&FIRMWARE[..], &[(4, "impostor")], &BOOT].concat());
    let mut unlogged = chip.evidence(&claim, &booted);
    quote_of(&mut unlogged).event_logs.clear();
    let added = log(&[&FIRMWARE[..], &BOOT, &[(12, "init=/bin/sh")]].concat());
    for (evidence, refused) in [
        (unlogged, Reason::ForeignBoot),
        (chip.evidence_of("0-3,12,13".parse().unwrap(), &claim, &booted), Reason::ForeignBoot),
        (chip.evidence_of("0-9,13".parse().unwrap(), &claim, &added), Reason::AddedCommandLine),
    ] {
        assert_eq!(reason(policy(&chip).appraise(&evidence, &claim, &Context::at(NOW))), refused);
    }
}

#[test]
fn a_key_that_no_vendor_stands_behind_is_no_appliance() {
    let (chip, claim) = (Chip::new(), claim());
    let mut evidence = chip.evidence(&claim, &log(&[&FIRMWARE[..], &BOOT].concat()));
    evidence.collateral.clear();
    let context =
        Context { pinned_key: Some(quote_of(&mut evidence).attestation_key.clone()), ..Context::at(NOW) };
    assert_eq!(reason(policy(&chip).appraise(&evidence, &claim, &context)), Reason::Simulated);
    let trial = Policy { lowest_level: Level::Simulated, ..policy(&chip) };
    assert_eq!(reason(trial.appraise(&evidence, &claim, &context)), Reason::UnknownTpm);
}

/// A PE32+ file with 512 bytes of headers and one section.
fn program(section: &str, content: &[u8]) -> Vec<u8> {
    let (mut file, size) = (vec![0; 512], (content.len() as u32).to_le_bytes());
    let (pe, optional, table) = (0x40, 0x58, 0x148);
    let parts: [(_, &[u8]); _] = [
        (0, b"MZ"),
        (0x3c, &[pe as u8]),
        (pe, b"PE\0\0\x64\x86\x01"),
        (pe + 20, &[240]),
        (optional, &[0x0b, 2]),
        (optional + 60, &[0, 2]),
        (optional + 108, &[16]),
        (table, section.as_bytes()),
        (table + 8, &size),
        (table + 16, &size),
        (table + 20, &[0, 2]),
    ];
    parts.into_iter().for_each(|(at, value)| put(&mut file, at, value));
    [&file, content].concat()
}

#[test]
fn an_images_digest_covers_all_but_its_checksum_and_signatures() {
    let kernel = program(".text", b"the code");
    let image = program(".linux", &kernel);
    let covered =
        |file: &[u8]| Hex(sha256(&[&file[..0x98], &file[0x9c..0xe8], &file[0xf0..]].concat()).into());
    let expected = Image { image: covered(&image), kernel: covered(&kernel) };
    assert_eq!(Image::measure(&image).unwrap(), expected);

    let mut signed = [&image[..], b"a signature"].concat();
    put(&mut signed, 0x98, b"sum!");
    put(&mut signed, 0xe8, &[(image.len() as u32).to_le_bytes(), 11u32.to_le_bytes()].concat());
    assert_eq!(Image::measure(&signed).unwrap(), expected);
    assert_eq!(reason(Image::measure(&kernel)), Reason::Malformed);
    (2..image.len())
        .for_each(|length| assert_eq!(reason(Image::measure(&image[..length])), Reason::Truncated));
}

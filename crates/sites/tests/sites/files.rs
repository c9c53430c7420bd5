use std::io::Write;

use weir_sites::{Exchanges, Graph, Input, Origins, Region, Sources};

use crate::input;

#[test]
fn a_bad_relationship_is_named_with_its_line() {
    for (text, expected) in [
        ("# note\n1|2", "file:2: `1|2` is neither"),
        ("1|x|0", "file:1: `x` is not an AS number"),
        ("1|4294967296|0", "file:1: `4294967296` is not"),
        ("1|2|1", "file:1: the relationship `1`"),
        ("7|7|-1", "file:1: AS7 has a loop"),
        ("1|2|0\n1|2|0\n2|1|-1", "file:3: AS1 and AS2 have another relationship on line 1"),
        ("1|2|-1\n2|1|-1", "file:2: AS1 and AS2 form a loop of providers with line 1"),
        (
            "5|1|-1\n5|6|-1\n6|7|-1\n7|5|-1",
            "file:4: a loop of providers, each a customer of the next: AS5, AS7, AS6, AS5",
        ),
        ("# nothing", "file: has no AS"),
    ] {
        let error = Graph::parse(&input(text)).err().unwrap().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn compressed_files_read_as_plain_ones_and_cut_ones_fail() {
    let (folder, text) = (tempfile::tempdir().unwrap(), b"\xef\xbb\xbf1|2|-1|bgp\r\n");
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    let mut bzip = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(text).and(bzip.write_all(text)).unwrap();
    let file = folder.path().join("any");
    for packed in [gzip.finish().unwrap(), bzip.finish().unwrap()] {
        std::fs::write(&file, &packed).unwrap();
        assert_eq!(Input::read(&file).unwrap().text, "1|2|-1|bgp\n");
        std::fs::write(&file, &packed[..packed.len() - 9]).unwrap();
        assert!(Input::read(&file).is_err());
    }
}

#[test]
fn sources_read_the_same_however_a_spreadsheet_saved_them() {
    for text in [
        "asn,resolvers\n7,1200.5\n9,3",
        "7,1000\n9,3\n7,200.5\n8,0",
        "sep=;\nBots of May;;\n;;\nAS Number;Weight;\nAS7;1.200,5;\nas9;3;\nTotal;1203,5;",
        "Count\tName\tASN\n1200.5\t\"A, Inc.\"\t7.0\n\n3\tB\t9.0",
        "\"network\",\"share\"\n\"7\",\"1,200.50\"\n# note\n 9 , 3 # too",
    ] {
        assert_eq!(Sources::parse(&input(text), None).unwrap().weights, [(7, 1200.5), (9, 3.0)], "{text}");
    }
}

#[test]
fn grouped_digits_are_one_number_and_a_strange_column_is_named() {
    for text in ["asn,rank\n\"13,000\",7", "asn;rank\n13.000;7", "rank\tasn\n7\t13 000,00"] {
        let sources = Sources::parse(&input(text), None).unwrap();
        assert_eq!((sources.weights, sources.guessed_column), (vec![(13_000, 7.0)], Some("rank".into())));
    }
}

#[test]
fn a_bad_source_is_named_with_its_line() {
    for (text, expected) in [
        ("asn,weight\n7,-1", "file:2: `-1` is not a number"),
        ("asn,weight\n7,NaN", "file:2: `NaN` is not a number"),
        ("asn,weight\n7", "file:2: a number is missing"),
        ("4,100\nasn,weight\n5,1", "file:1: this row of data"),
        ("asn,weight\n7,1,5", "file:2: 3 columns"),
        ("asn;weight\n7;1.200", "file:2: `1.200` may have decimals or thousands"),
        ("7,1\nseven,1", "file:2: `seven` is neither"),
        ("192.0.2.1", "file:1: `192.0.2.1` is an address, which needs"),
        ("asn,a,b\n7,1,2", "file: has several columns"),
        ("asn,weight", "file: has no sources"),
    ] {
        let error = Sources::parse(&input(text), None).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn addresses_go_to_the_origin_of_their_longest_prefix() {
    let origins = "; by hand\n192.0.2.0\t24\t7_8\n192.0.2.128/25 AS9\n192.0.2.128/25 4\n2001:db8::\t32\t7,5";
    let list = "192.0.2.0\n192.0.2.200 # a bot\n2001:DB8::1\n198.51.100.1";
    let sources = Sources::parse(&input(list), Some(&Origins::parse(&input(origins)).unwrap())).unwrap();
    assert_eq!((sources.weights, sources.unmapped), (vec![(7, 2.0), (9, 1.0)], 1.0));
}

#[test]
fn the_spellings_of_a_region_compete_for_the_same_places() {
    let regions =
        ["Asia-Pacific", "asia pacific", "Australia", "Latin America", "South America", "Mars", "EUROPE"];
    let listed =
        regions.iter().enumerate().map(|(id, it)| format!("{{\"ix_id\":{id},\"region\":\"{it}\"}}\n"));
    let members = [0, 1, 2, 2, 3, 4, 5, 44].into_iter().zip(1..);
    let members = members.map(|(id, asn)| format!("{{\"ix_id\":{id},\"asn\":{asn}}}\n"));
    let exchanges =
        Exchanges::of_caida(&input(String::from_iter(listed)), &input(String::from_iter(members))).unwrap();
    assert_eq!((exchanges.largest(1), exchanges.largest(2)), (vec![3, 2], vec![3, 4, 2, 0]));
    assert!(exchanges.warnings[0].cause.ends_with("`Mars`") && exchanges.warnings[1].cause.ends_with("44"));
}

#[test]
fn a_dump_of_peeringdb_gives_the_live_members() {
    let dump = r#"{
        "ix": {"data": [{"id": 5, "name": "A\u001b-IX", "region_continent": "Australia", "status": "ok"},
                        {"id": 6, "status": "deleted"}]},
        "ixlan": {"data": [{"id": 50, "ix_id": 5}]},
        "netixlan": {"data": [{"ix_id": 5, "asn": 1}, {"ix_id": 5, "asn": 1}, {"ixlan_id": 50, "asn": 2},
            {"ix_id": 5, "asn": 3, "operational": false}, {"ix_id": 5, "asn": 4, "status": "deleted"}]}}"#;
    let [only] = &Exchanges::of_peeringdb(&input(dump)).unwrap().all[..] else { panic!() };
    assert_eq!((only.name.as_str(), only.region), ("A-IX", Some(Region::AsiaPacific)));
    assert_eq!(only.members, [1, 2].into());
}

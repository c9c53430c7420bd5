use weir_place::Loads;

#[test]
fn every_way_to_write_the_table_reads_the_same() {
    let expected = Loads { rules: vec!["a".into(), "b".into()], gbps: vec![1.5, 0.0] };
    for text in [
        "rule,gbps\na,1.5\nb,0\n",
        "a,1.5\nb,-0",
        "1.5,a\n0,b\n",
        "# loads\n\nGbps , Rule,note\n  # none\n15e-1, a ,x\n,,\n\"0\",\"b\"\n# the end",
        "Loads of May\nrule;gbps\na;1,5\nb;0;\n",
        "a\t1.5\nb\t0\n",
    ] {
        assert_eq!(Loads::parse("loads", text).as_ref(), Ok(&expected), "{text}");
    }
}

#[test]
fn a_quoted_rule_may_hold_anything() {
    let loads = Loads::parse("loads", "\"drop sport 19,123\",1\n\"#2 \"\"x\"\"\",2\n").unwrap();
    assert_eq!(loads.rules, ["drop sport 19,123", "#2 \"x\""]);
}

#[test]
fn a_fault_is_named_with_its_line() {
    for (text, fault) in [
        ("# nothing\n", "loads: no rules"),
        ("rule,gbps\n\n# x\na,fast\n", "loads:4: `gbps` must be a number such as 0.25, not `fast`"),
        ("rule,gbps\na,NaN\n", "loads:2: `gbps` must be from 0"),
        ("rule,gbps\na,1\nb\n", "loads:3: `gbps` is missing"),
        ("rule,gbps\n,1\n", "loads:2: `rule` is missing"),
        ("rule,gbps\na,1,5\n", "loads:2: 3 columns instead of 2"),
        ("rule,gbps\n\"a,1\nb,2\n", "loads:2: `gbps` is missing"),
        ("rule,mbps\na,1\n", "loads:1: `mbps` is not a number, and there is no header"),
        ("a,1\n\na,2\n", "loads:3: the rule `a` is also on line 1"),
        ("a,1\nb,2.004\nGrand Total,3\n", "loads:3: `Grand Total` is the sum of the rows above"),
    ] {
        let error = Loads::parse("loads", text).unwrap_err().to_string();
        assert!(error.starts_with(fault), "{error}");
    }
}

#[test]
fn rules_are_numbers_only_if_all_would_print_as_written() {
    let numbers = |other: &str| Loads::parse("loads", &format!("0,1\n{other},1\n")).unwrap().numbers();
    assert_eq!(numbers("17"), Some(vec![0, 17]));
    for other in ["017", "+1", "1.0", "r1", "9007199254740993"] {
        assert_eq!(numbers(other), None, "{other}");
    }
}

//! Rule files as people write them.

use std::collections::BTreeMap;

use weir_inspect::{Inspector, Mode, Rules, Settings};

use crate::net::{CLIENT, Net, parse, rule};

#[test]
fn spelling_and_line_ends_do_not_matter() {
    let text = "\u{feff}# comment\r\n\r\n  IPVAR NET [198.18.0.0/24, 10.0.0.0/8] # ours\r\nportvar WEB 80\r\n\
        ALERT\tTCP $NET ANY -> any $WEB( Msg : \"m\" ; \\\r\n  CONTENT: \"x\"; NoCase; \\ \r\n SID:7 ) # note\r\n";
    let mut net = Net::new(text, Mode::Detect);
    net.send(CLIENT, "X");
    assert_eq!(net.sids(), [7]);
}

#[test]
fn given_variables_override_the_files_which_override_the_defaults() {
    let rule = ("a", r#"alert tcp $EXTERNAL_NET any -> $HTTP_SERVERS $HTTP_PORTS (content:"x"; sid:1;)"#);
    let alerts = |file, given: &[(&str, &str)]| {
        let given: BTreeMap<_, _> = given.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let mut net = Net::with(Rules::parse(&[rule, ("b", file)], &given).into(), Settings::default());
        net.send(CLIENT, "x");
        net.alerts.len()
    };
    assert_eq!(alerts("", &[]), 1);
    assert_eq!(alerts("var HOME_NET 10.0.0.0/8", &[]), 0);
    assert_eq!(alerts("var HOME_NET 10.0.0.0/8", &[("HOME_NET", "198.18.0.2,10.0.0.1")]), 1);
    assert_eq!(alerts("var HOME_NET $my_net\nvar my_net any", &[("MY_NET", "10.0.0.1")]), 0);
    assert_eq!(alerts("var HOME_NET any", &[("home_net", "10.0.0.1")]), 0);
    assert_eq!(alerts("ipvar EXTERNAL_NET !$HOME_NET", &[("HOME_NET", "198.18.0.2")]), 1);
    assert_eq!(alerts("ipvar EXTERNAL_NET !$HOME_NET", &[("HOME_NET", "198.18.0.0/24")]), 0);
}

#[test]
fn a_bad_rule_is_listed_with_its_cause_and_spares_the_others() {
    let options = [
        (r#"content:"x"; asn1:bitstring_overflow;"#, "`asn1`: the option is not supported"),
        (r#"content:"|0|";"#, "two hex digits"),
        (r#"content:"|00";"#, "bar is not closed"),
        (r#"content:"";"#, "1 to 2048 bytes"),
        (r#"content:"x" nocase;"#, "quote is not closed"),
        (r#"msg:"m; content:"x";"#, "needs a backslash"),
        ("nocase;", "no `content`"),
        (r#"content:"abc"; depth:2;"#, "less than"),
        (r#"content:"a"; offset:1; within:2;"#, "already has `offset`"),
        (r#"content:"a"; http_uri; http_header;"#, "already has"),
        (r#"content:"a"; fast_pattern:1,1;"#, "not within"),
        (r#"pcre:"/(/";"#, "`pcre`"),
        (r#"pcre:"/a/Q";"#, "`Q` is not supported"),
        ("byte_test:5,=,1,0;", "at most 4"),
        ("byte_test:1,=,nobody,0;", "`nobody`"),
        ("byte_jump:4,0,dce;", "`dce`"),
        ("base64_data;", "no `base64_decode`"),
        ("ttl:256;", "above 255"),
        ("flags:X;", "`x`"),
        ("flow:to_server,to_client;", "contradicts"),
        ("flowbits:setx,a,b;", "not supported"),
        ("threshold:type limit, count 1;", "`track`"),
    ];
    let headers = [
        ("alert tcp $NOBODY any -> any any (sid:1;)", "`$NOBODY` is not defined"),
        ("alert tcp $LOOP any -> any any (sid:1;)", "contains itself"),
        ("alert tcp !any any -> any any (sid:1;)", "can match nothing"),
        ("alert tcp 10.0.0.0/33 any -> any any (sid:1;)", "prefix length"),
        ("alert tcp any 65536 -> any any (sid:1;)", "not a port"),
        ("alert tcp any any <- any any (sid:1;)", "the header"),
        ("alert http any any -> any any (sid:1;)", "`http`"),
        ("activate tcp any any -> any any (sid:1;)", "`activate`"),
        ("alert tcp any any -> any any (sid:1;", "does not end"),
    ];
    let lines = options.map(|(options, cause)| (rule(options), cause));
    for (line, cause) in lines.into_iter().chain(headers.map(|(line, cause)| (line.into(), cause))) {
        let rules = parse(&format!("var LOOP [$LOOP,$LOOP]\n{line}\nalert ip any any -> any any (sid:2;)"));
        let [skipped] = rules.skipped() else { panic!("{line}: {rules:?}") };
        assert_eq!((rules.loaded(), skipped.line, skipped.sid), (1, 2, Some(1)), "{line}");
        assert!(skipped.reason.contains(cause), "{line}: {skipped}");
    }
}

#[test]
fn of_two_rules_with_one_sid_the_later_revision_stays() {
    let rules = parse(&["rev:1;", "rev:3;", "rev:2;"].map(rule).join("\n"));
    assert_eq!(rules.skipped().iter().map(|skipped| skipped.line).collect::<Vec<_>>(), [1, 3]);
}

#[test]
fn rules_can_be_shared_and_inspectors_moved_between_threads() {
    fn is_shared<T: Send + Sync>() {}
    fn is_moved<T: Send>() {}
    is_shared::<Rules>();
    is_moved::<Inspector>();
}

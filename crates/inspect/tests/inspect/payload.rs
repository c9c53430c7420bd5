//! Each payload option, with bytes that match and bytes that nearly do.

use weir_inspect::Mode;

use crate::net::{CLIENT, Net, rule};

fn check(cases: &[(&str, &[u8], &[u8])]) {
    for &(options, hit, miss) in cases {
        for (bytes, expected) in [(hit, 1), (miss, 0)] {
            let text = rule(options).replace("drop tcp", "alert ip");
            let mut net = Net::open(&text, Mode::Detect);
            net.send(CLIENT, bytes);
            assert_eq!(net.sids().len(), expected, "TCP: {options} on {}", bytes.escape_ascii());
            net.inspect(&net.udp(CLIENT, bytes));
            net.inspect(&net.ping(1, 1, bytes));
            assert_eq!(net.sids().len(), 2 * expected, "datagrams: {options} on {}", bytes.escape_ascii());
        }
    }
}

#[test]
fn content_and_its_modifiers() {
    check(&[
        (r#"content:"abc";"#, b"xabcx", b"xaBcx"),
        (r#"content:"a"; "#, b"a", b"A"),
        (r#"content:"a long pattern of words";"#, b"a long pattern of words", b"a long pattern of wordz"),
        (r#"content:"a|00 fF0d|b";"#, b"a\0\xff\rb", b"a\0\xfe\rb"),
        (r#"content:"\"\;\\\:(x)";"#, b"\";\\:(x)", b"\";:(x)"),
        (r#"content:"a;b";"#, b"a;b", b"a"),
        (r#"content:"aBz"; nocase;"#, b"xAbZ", b"xAb"),
        (r#"content:"a"; content:!"b";"#, b"ac", b"ba"),
        (r#"content:!"b";"#, b"ac", b"ab"),
        (r#"content:"ab"; offset:2;"#, b"..ab", b".ab."),
        (r#"content:"ab"; depth:3;"#, b".ab.", b"..ab"),
        (r#"content:"ab"; offset:2; depth:3;"#, b"...ab", b"....ab"),
        (r#"content:"b"; content:"a";"#, b"ab", b"bb"),
        (r#"content:"a"; content:"b"; distance:1;"#, b"a.b", b"bab"),
        (r#"content:"a"; content:"bc"; within:3;"#, b"a.bc", b"a..bc"),
        (r#"content:"a"; content:"b"; distance:2; within:1;"#, b"a..b", b"a.b.b"),
        (r#"content:"c"; content:"a"; distance:-3; within:1;"#, b"abc", b"bac"),
        (r#"content:"a"; content:"b"; within:1; content:"c"; within:1;"#, b"a.ab.abc", b"a.ab.ab.c"),
        (r#"content:"a"; content:!"b"; within:2;"#, b"ab a..b", b"ab a.b"),
        (r#"content:"a"; content:!"x"; content:"b"; within:1;"#, b"a.ab", b"a.b"),
        (r#"content:"ab"; rawbytes;"#, b"ab", b"ba"),
        (r#"content:"ab"; fast_pattern; content:"cdef";"#, b"cdefab", b"cdefAB"),
        (r#"content:"ab"; fast_pattern:only;"#, b"AB", b"A B"),
        (r#"content:"abcdef"; fast_pattern:1,2;"#, b"abcdef", b"abcde"),
        (r#"file_data; content:"a"; pkt_data; content:"b";"#, b"ab", b"aa"),
    ]);
}

#[test]
fn pcre_and_its_flags() {
    check(&[
        (r#"pcre:"/a\d{2}b/";"#, b"a12b", b"a1b"),
        (r#"pcre:"/ab/i";"#, b"AB", b"A"),
        (r#"pcre:"/a.b/s";"#, b"a\nb", b"ab"),
        (r#"pcre:"/a.b/";"#, b"a\xffb", b"a\nb"),
        (r#"pcre:"/^b$/m";"#, b"a\nb\nc", b"a\nbc"),
        (r#"pcre:"/^a$/";"#, b"a\n", b"a\nb"),
        (r#"pcre:"/a$/E";"#, b"a", b"a\n"),
        (r#"pcre:"/a b # c/x";"#, b"ab", b"a b"),
        (r#"pcre:"/b/A";"#, b"ba", b"ab"),
        (r#"pcre:"/^a.+b/G"; content:"c"; within:1;"#, b"a.bcb", b"a.b.bc"),
        (r#"pcre:"m!a/b!B";"#, b"a/b", b"ab"),
        (r#"content:"a"; pcre:!"/\d/";"#, b"ab", b"a1"),
        (r#"content:"k="; pcre:"/^\d/R";"#, b"k=a k=1", b"1 k=a1"),
        (r#"pcre:"/\d/"; content:"x"; within:1;"#, b"1a2x", b"1a2ax"),
        (r#"pcre:"/\xff[\x80-\x90]\0\101/";"#, b"\xff\x85\0A", b"\xc3\xbf\xc2\x85\0A"),
        (r#"pcre:"/(['\"])\xe9\1/i";"#, b"'\xe9'", b"'\xe9\""),
        (r#"pcre:"/(?<!x)a(?!b)/";"#, b"ab ac", b"ab xac"),
        (r#"pcre:"/\<a{x}[][&&\w-.]\>\;/";"#, b"<a{x}->;", b"<a{x},>;"),
        (r#"pcre:"/\Qa.\E[[:digit:]]/";"#, b"a.1", b"ab1"),
    ]);
}

#[test]
fn numbers_in_the_payload() {
    check(&[
        ("isdataat:3;", b"abcd", b"abc"),
        (r#"content:"a"; isdataat:1,relative;"#, b".abc", b"..ab"),
        (r#"content:"a"; isdataat:!0,relative;"#, b"aba", b"ab"),
        ("byte_test:2,>,0x100,1;", b".\x01\x01", b".\x01\x00"),
        ("byte_test:2,=,1,0,little;", b"\x01\0", b"\0\x01"),
        ("byte_test:4,<,9,0;", b"\0\0\0\x08", b"\0\0\0"),
        ("byte_test:1,<=,2,0; byte_test:1,>=,2,0;", b"\x02", b"\x03"),
        ("byte_test:1,!=,2,0;", b"\x03", b"\x02"),
        ("byte_test:1,&,6,0; byte_test:1,!&,1,0;", b"\x02", b"\x03"),
        ("byte_test:1,^,6,0;", b"\x02", b"\x06"),
        ("byte_test:1,=,3,0,bitmask 0x30;", b"\xf1", b"\x23"),
        (r#"content:"n="; byte_test:4,>,99,0,relative,string,dec;"#, b"n=1 n=100;", b"n=99;9"),
        ("byte_test:2,=,255,0,string,hex;", b"fF", b"fe"),
        ("byte_test:2,=,8,0,string,oct;", b"10", b"08"),
        (r#"byte_jump:1,0; content:"x"; within:1;"#, b"\x02..x", b"\x01..x"),
        (r#"byte_jump:1,0,align; content:"x"; within:1;"#, b"\x01....x", b"\x01.x..."),
        (r#"byte_jump:1,0,multiplier 2,post_offset -1; content:"x"; within:1;"#, b"\x02...x", b"\x02....x"),
        (
            r#"content:"a"; byte_jump:1,0,relative,from_beginning; content:"x"; within:1;"#,
            b"a\x03.x",
            b"a\x03...x",
        ),
        (r#"byte_jump:0,0,from_end,post_offset -1; content:"x"; within:1;"#, b"..x", b".x."),
        ("byte_jump:1,0;", b"\x01.", b"\x09."),
        (r#"byte_extract:1,0,len; content:"x"; within:len;"#, b"\x02.x", b"\x02..x"),
        (r#"content:"a"; byte_extract:1,0,n,relative; byte_test:1,=,n,0;"#, b"7a1a7", b"7a1a2"),
        (
            r#"content:"k "; base64_decode:relative; base64_data; content:"evil"; depth:4;"#,
            b"k ZXZpbA==",
            b"k IGV2aWw=",
        ),
        (r#"base64_decode:bytes 4,offset 1; base64_data; content:"i";"#, b".ZXZp", b".AAAAZXZp"),
    ]);
}

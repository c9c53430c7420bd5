use std::path::Path;

use weir_sites::{Exchanges, Graph, Input, Sources, Study, stubs};

#[test]
#[ignore = "needs WEIR_TEST_DATA"]
fn on_the_internet_of_2018_a_plan_beats_the_largest_exchanges() {
    let data = std::env::var("WEIR_TEST_DATA").unwrap();
    let read = |name| Input::read(&Path::new(&data).join("topology").join(name)).unwrap();
    let graph = Graph::parse(&read("20180301.as-rel2.txt.bz2")).unwrap();
    let exchanges = Exchanges::of_caida(&read("ixs_201802.jsonl"), &read("ix-asns.jsonl")).unwrap();
    assert_eq!(exchanges.warnings, []);
    let sources = Sources::parse(&read("resolvers-per-as.csv"), None).unwrap();
    let study = Study::run((&graph, &exchanges), &[sources], &stubs(&graph, 1000, 1), || ()).unwrap();
    println!("{study}");
    let panel = &study.panels[0];
    assert!((0.3..0.46).contains(&panel.top[0].median) && (0.4..0.56).contains(&panel.top[4].median));
    assert!(panel.top.is_sorted_by_key(|spread| spread.median));
    assert!(panel.advantage.p5 >= 0.0 && panel.plan_wins > 900);
}

mod files;
mod planning;
mod public_data;
mod routing;

use weir_sites::Input;

fn input(text: impl Into<String>) -> Input {
    Input { name: "file".into(), text: text.into() }
}

/// Links among `count` networks numbered from 1, as (a, b, whether a is b's provider).
fn random_links(random: &mut fastrand::Rng, count: u32) -> Vec<(u32, u32, bool)> {
    let mut ranked = Vec::from_iter(1..=count);
    random.shuffle(&mut ranked);
    let mut links = vec![(ranked[0], ranked[1], true)];
    for lower in 2..ranked.len() {
        for _ in 0..random.usize(1..4) {
            let (a, b) = (ranked[random.usize(..lower)], ranked[lower]);
            if !links.iter().any(|link| (link.0, link.1) == (a, b)) {
                links.push((a, b, random.u8(..3) > 0));
            }
        }
    }
    links
}

fn as_rel(links: &[(u32, u32, bool)]) -> Input {
    input(String::from_iter(links.iter().map(|&(a, b, sells)| format!("{a}|{b}|{}\n", -i8::from(sells)))))
}

//! The parts of the manual's page that a run writes.

use std::fs::read_to_string;

use anyhow::{Context, Result};

const END: &str = "<!-- end -->";
const INSTRUCTIONS: [&str; 4] = ["avx2", "avx512f", "aes", "vaes"];

/// Puts each named part between `<!-- make bench: NAME -->` and the next `<!-- end -->`.
pub fn fill(page: &str, parts: &[(&str, &str)]) -> Result<String> {
    parts.iter().try_fold(page.to_owned(), |page, (name, part)| {
        let start = format!("<!-- make bench: {name} -->");
        let (before, rest) = page.split_once(&start).with_context(|| format!("there is no `{start}`"))?;
        let rest = rest.find("<!--").map(|next| &rest[next..]).filter(|rest| rest.starts_with(END));
        let after = rest.with_context(|| format!("the next comment after `{start}` is not `{END}`"))?;
        Ok(format!("{before}{start}\n\n{}\n\n{after}", part.trim_end()))
    })
}

/// A table of the hardware and the versions.
pub fn machine(peer: &str) -> Result<String> {
    let processors = read_to_string("/proc/cpuinfo")?;
    let field = |name| {
        let mut fields = processors.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map_or("", |(_, value)| value.trim())
    };
    let has = |flag: &&str| field("flags").split(' ').any(|it| it == *flag);
    let cores = std::thread::available_parallelism()?;
    let kind = if has(&"hypervisor") { "virtual" } else { "physical" };
    let instructions = Vec::from_iter(INSTRUCTIONS.into_iter().filter(has)).join(", ");
    let release = read_to_string("/proc/sys/kernel/osrelease")?;
    let linux = Vec::from_iter(release.trim().split(['.', '-']).take(2)).join(".");
    Ok(format!(
        "| Processor | Cores | Instructions | Linux | Peer |\n|---|---|---|---|---|\n\
         | {} | {cores}, {kind} | {instructions} | {linux} | {peer} |",
        field("model name")
    ))
}

#[cfg(test)]
mod tests {
    use super::fill;

    #[test]
    fn only_the_named_parts_change() {
        let page = "a\n<!-- make bench: x -->\nold\n<!-- end -->\nb\n<!-- make bench: y --><!-- end -->";
        let filled = fill(page, &[("x", "new\n")]).unwrap();
        assert_eq!(filled, page.replace("\nold\n", "\n\nnew\n\n"));
        assert_eq!(fill(&filled, &[("x", "new")]).unwrap(), filled);
    }

    #[test]
    fn a_part_without_both_its_ends_is_refused() {
        let page = "<!-- make bench: x -->\nprose\n<!-- make bench: y --><!-- end -->";
        assert!(fill(page, &[("x", "")]).unwrap_err().to_string().contains("is not `<!-- end -->`"));
        assert!(fill(page, &[("z", "")]).unwrap_err().to_string().contains("there is no"));
    }
}

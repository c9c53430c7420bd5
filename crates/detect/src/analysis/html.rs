//! A report as one page, which has no scripts and asks for nothing.

use anyhow::Result;

use super::text::shares;
use super::{Attack, Report, charts};
use crate::synthesis::Percent;

const HEAD: &str = r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #1b2430; background: #fff }
body { max-width: 900px; margin: 2em auto; padding: 0 1em }
h1, p { overflow-wrap: anywhere }
h2 { margin-top: 1.6em; border-bottom: 1px solid #d5dae1 }
.table { overflow-x: auto }
table { border-collapse: collapse; width: 100% }
th, td { text-align: left; vertical-align: top; padding: .35em .8em .35em 0; border-bottom: 1px solid #e6e9ee }
pre { background: #f3f5f8; padding: .7em 1em; margin: .4em 0; white-space: pre-wrap; overflow-wrap: anywhere }
.defence { border-left: 4px solid #d55e00; padding: .2em 1em; background: #fdf4ec }
.note { color: #55606e; margin-top: 0 }
svg { max-width: 100%; height: auto }
</style>
"#;

/// All text enters through [`Self::element`] or [`Self::table`], which escape it.
struct Page(String);

impl Report {
    pub fn to_html(&self) -> Result<String> {
        let mut page = Page(HEAD.into());
        page.element("title", "", &format!("Weir: {}", weir_text::printable(&self.name)));
        page.element("h1", "", "Analysis of a capture");
        page.element("p", "note", &self.summary());
        self.acquittal().into_iter().for_each(|verdict| page.element("p", "", verdict));
        for attack in &self.attacks {
            page.attack(attack)?;
        }
        let plots = self.charts.to_svgs()?;
        if !plots.is_empty() {
            page.element("h2", "", "Traffic");
            page.0.extend(plots);
        }
        if self.attacks.iter().any(|attack| !attack.advice.proposals.is_empty()) {
            page.element("h2", "", "Rules file");
            page.element("pre", "", &self.to_rules());
        }
        Ok(page.0 + "</html>\n")
    }
}

impl Page {
    fn attack(&mut self, attack: &Attack) -> Result<()> {
        let advice = &attack.advice;
        self.element("h2", "", &attack.title());
        self.element("p", "", &attack.outcome());
        let rows = attack.vectors.iter().map(|finding| {
            let busiest = finding.top_sources.iter().take(1);
            [
                finding.vector.to_string(),
                finding.rate.to_string(),
                shares(finding.share),
                finding.sources.to_string(),
                busiest.map(|source| format!("{} ({})", source.address, Percent(source.share))).collect(),
            ]
        });
        self.table(["Vector", "Mean rate", "Of the victim's traffic", "Sources seen", "Busiest"], rows);
        advice.remainders.iter().for_each(|remainder| self.element("p", "defence", &remainder.explanation));
        advice.exemptions.iter().for_each(|exemption| self.element("pre", "", exemption));
        for (number, proposal) in (1..).zip(&advice.proposals) {
            self.element("h3", "", &format!("Rule {number}"));
            self.element("pre", "", &proposal.rules().collect::<Vec<_>>().join("\n"));
            self.element("p", "", &proposal.explanation);
            let (attack, normal) = (shares(proposal.attack), shares(proposal.normal));
            self.element("p", "note", &format!("Of the attack: {attack}. Of {}: {normal}.", advice.basis));
        }
        if !advice.proposals.is_empty() {
            self.0 += &charts::effects(advice)?;
        }
        Ok(())
    }

    fn table<const N: usize>(&mut self, heads: [&str; N], rows: impl Iterator<Item = [String; N]>) {
        self.0 += "<div class=\"table\"><table>\n<tr>";
        heads.into_iter().for_each(|head| self.element("th", "", head));
        for row in rows {
            self.0 += "<tr>";
            row.iter().for_each(|cell| self.element("td", "", cell));
        }
        self.0 += "</table></div>\n";
    }

    fn element(&mut self, tag: &'static str, class: &'static str, text: &str) {
        let class = if class.is_empty() { String::new() } else { format!(" class=\"{class}\"") };
        let text =
            text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
        self.0 += &format!("<{tag}{class}>{text}</{tag}>\n");
    }
}

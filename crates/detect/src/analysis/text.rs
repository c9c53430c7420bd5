//! A report as a rules file, and the sentences that its page shares.

use weir_text::printable;

use super::{Attack, Finding, Report};
use crate::synthesis::Percent;
use crate::{Basis, Volume};

const WIDTH: usize = 100;
const SHOWN_PREFIXES: usize = 8;

impl Report {
    /// All but the rules is comments.
    pub fn to_rules(&self) -> String {
        let mut text = String::new();
        comment(&mut text, &self.summary());
        if let Some(verdict) = self.acquittal() {
            comment(&mut text, verdict);
        }
        for attack in &self.attacks {
            let advice = &attack.advice;
            text.push('\n');
            comment(&mut text, &attack.title());
            attack.vectors.iter().for_each(|finding| comment(&mut text, &format!("- {}", finding.summary())));
            comment(&mut text, &attack.outcome());
            for exemption in &advice.exemptions {
                text += &format!("\n# From the allow-list.\n{exemption}\n");
            }
            for proposal in &advice.proposals {
                text.push('\n');
                comment(&mut text, &proposal.explanation);
                comment(&mut text, &effect("Drops", proposal.attack, proposal.normal, advice.basis));
                proposal.rules().for_each(|rule| text += &format!("{rule}\n"));
            }
            for remainder in &advice.remainders {
                text.push('\n');
                comment(&mut text, &remainder.explanation);
            }
        }
        text
    }

    pub(super) fn summary(&self) -> String {
        let baseline = match self.baseline {
            Some(volume) => format!("a baseline of {}", count(volume.packets, "packet")),
            None => "no baseline".into(),
        };
        let (packets, bytes) = (count(self.volume.packets, "IP packet"), count(self.volume.bytes, "byte"));
        let cut = match self.cut_packets {
            0 => String::new(),
            cut => {
                format!(" No rule can come from the {} cut before the ports.", count(cut as f64, "packet"))
            }
        };
        format!("{}: {packets}, {bytes}, and {baseline}.{cut}", printable(&self.name))
    }

    /// Why there is nothing to report.
    pub(super) fn acquittal(&self) -> Option<&'static str> {
        if self.volume.packets == 0.0 {
            return Some("The capture holds no IP packets, so there are no rules.");
        }
        self.attacks.is_empty().then_some("No attack was found, so there are no rules.")
    }
}

impl Attack {
    pub(super) fn title(&self) -> String {
        let shown: Vec<_> = (self.victim.iter().take(SHOWN_PREFIXES))
            .map(|prefix| match prefix.length() == prefix.family().width() {
                true => prefix.address().to_string(),
                false => prefix.to_string(),
            })
            .collect();
        match self.victim.len() - shown.len() {
            0 => format!("Attack on {}", shown.join(", ")),
            more => format!("Attack on {} and {more} more", shown.join(", ")),
        }
    }

    pub(super) fn outcome(&self) -> String {
        let advice = &self.advice;
        match advice.proposals.len() {
            0 => "No rule is proposed.".into(),
            1 => effect("The rule drops", advice.attack, advice.normal, advice.basis),
            _ => effect("Together the rules drop", advice.attack, advice.normal, advice.basis),
        }
    }
}

impl Finding {
    fn summary(&self) -> String {
        format!(
            "{}: {} from at least {}, {} of the victim's packets and {} of its bytes.",
            self.vector,
            self.rate,
            count(self.sources as f64, "source"),
            Percent(self.share.packets),
            Percent(self.share.bytes),
        )
    }
}

pub(super) fn shares(share: Volume) -> String {
    format!("{} of packets, {} of bytes", Percent(share.packets), Percent(share.bytes))
}

fn effect(start: &str, attack: Volume, normal: Volume, basis: Basis) -> String {
    let [attack_packets, attack_bytes, normal_packets, normal_bytes] =
        [attack.packets, attack.bytes, normal.packets, normal.bytes].map(Percent);
    format!(
        "{start} {attack_packets} of the attack ({attack_bytes} by bytes) and {normal_packets} of {basis} \
         ({normal_bytes} by bytes)."
    )
}

fn count(number: f64, noun: &str) -> String {
    format!("{number:.0} {noun}{}", if number == 1.0 { "" } else { "s" })
}

/// Splitting at white space also keeps a name from ending the line.
fn comment(text: &mut String, words: &str) {
    let mut line = String::from("#");
    for word in words.split_whitespace() {
        if line.len() + 1 + word.len() > WIDTH && line.len() > 1 {
            *text += &(std::mem::replace(&mut line, "#".into()) + "\n");
        }
        line = line + " " + word;
    }
    *text += &(line + "\n");
}

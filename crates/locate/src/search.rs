//! The order of the trials, and what they prove together.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use weir_contract::Finding;

use crate::path::list;
use crate::trial::Open;
use crate::{Asn, Pace, Path, Reading, Step, Trial};

/// All that a search can see and do.
pub trait World {
    /// Since 1970.
    fn now(&self) -> Duration;
    /// Announces as the step says. Its trial will end within `limit`.
    fn begin(&mut self, step: Step, limit: Duration) -> Result<()>;
    /// Returns soon. No round comes twice.
    fn wait(&mut self) -> Result<Event>;
    /// Fails if the announcement did not stand throughout the trial.
    fn end(&mut self, trial: &Trial) -> Result<()>;
}

pub enum Event {
    Finding(Box<Finding>),
    Nothing,
    Stop,
}

#[derive(Clone, Debug, Serialize)]
pub struct Conclusion {
    pub verdict: Verdict,
    pub detail: String,
    /// With `transit`, the fewest ASes that the evidence leaves. With `host`, the host's.
    pub suspects: Vec<Asn>,
    /// With `transit`, the one whose avoidance ended the loss twice.
    pub remedy: Option<Asn>,
    pub unavoidable: Vec<Asn>,
    pub unclear: Vec<Asn>,
    pub trials: Vec<Trial>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Transit,
    Host,
    NoLoss,
    Inconclusive,
    Stopped,
}

struct Search<'a, W> {
    world: &'a mut W,
    pace: Pace,
    found: Conclusion,
}

/// Why a search ends.
enum End {
    With(Verdict, String),
    Failed(anyhow::Error),
}

/// The last trial's announcement is left standing, also after an error.
pub fn search(world: &mut impl World, path: &Path, pace: Pace) -> Result<Conclusion> {
    let (detail, suspects, unavoidable, unclear, trials) = Default::default();
    let found = Conclusion {
        verdict: Verdict::Stopped,
        detail,
        suspects,
        remedy: None,
        unavoidable,
        unclear,
        trials,
    };
    let mut search = Search { world, pace, found };
    match search.run(path).unwrap_or_else(|early| early) {
        End::With(verdict, detail) => Ok(Conclusion { verdict, detail, ..search.found }),
        End::Failed(error) => Err(error),
    }
}

impl<W: World> Search<'_, W> {
    fn run(&mut self, path: &Path) -> Result<End, End> {
        match self.try_out(Step::Confirm)? {
            Reading::Lossy => {}
            Reading::Clean => return Ok(End::With(Verdict::NoLoss, "The audit shows no loss.".into())),
            _ => return Ok(inconclusive("the audit shows no steady loss among packets that arrive")),
        }
        let mut remedies = Vec::new();
        for &asn in &path.between {
            match self.try_out(Step::Avoid(asn))? {
                Reading::Lossy => continue,
                Reading::Clean => remedies.push(asn),
                Reading::CutOff => self.found.unavoidable.push(asn),
                Reading::Unclear => self.found.unclear.push(asn),
            }
            self.go_back(asn)?;
        }
        match remedies.first() {
            Some(&remedy) => self.convict(path, remedy, &remedies),
            None => Ok(self.conclude_without_remedy(path)),
        }
    }

    fn go_back(&mut self, from: Asn) -> Result<(), End> {
        match self.try_out(Step::GoBack)? {
            Reading::Lossy => Ok(()),
            Reading::Clean => Err(inconclusive(&format!(
                "the loss did not return with the usual announcement. It has stopped by itself, or traffic has \
                 stayed on the way around {from}"
            ))),
            _ => {
                // Then it may be the audit that has stopped.
                self.found.unclear.extend(self.found.unavoidable.pop_if(|last| *last == from));
                Err(inconclusive(&format!("since {from} was avoided, the audit shows no steady loss")))
            }
        }
    }

    /// Avoiding an AS can take others off the path. Of those, only the ones whose own trial was lossy are cleared.
    fn convict(&mut self, path: &Path, remedy: Asn, remedies: &[Asn]) -> Result<End, End> {
        if self.try_out(Step::Avoid(remedy))? != Reading::Clean {
            return Ok(inconclusive(&format!("avoiding {remedy} ended the loss once, but not twice")));
        }
        let Conclusion { suspects, unclear, unavoidable, .. } = &mut self.found;
        suspects.extend(path.between.iter().filter(|asn| remedies.contains(asn) || unclear.contains(asn)));
        let mut detail = match suspects[..] {
            [only] => format!("{only} loses the packets, or a link of it on this path does."),
            _ => format!("{} loses the packets: the trials cannot tell them apart.", list(suspects, "or")),
        };
        if !unavoidable.is_empty() {
            detail += &format!(
                " {} could not be avoided, and so lies on the clean path too, unless a filter refused the \
                 poisoned route.",
                list(unavoidable, "and")
            );
        }
        self.found.remedy = Some(remedy);
        Ok(End::With(Verdict::Transit, detail))
    }

    fn conclude_without_remedy(&mut self, path: &Path) -> End {
        let Conclusion { unavoidable, unclear, suspects, .. } = &mut self.found;
        let untested =
            [(unavoidable, "all traffic stopped without"), (unclear, "the rounds were unclear without")];
        let untested = untested.iter().filter(|(all, _)| !all.is_empty());
        let causes: Vec<_> = untested.map(|(all, cause)| format!("{cause} {}", list(all, "or"))).collect();
        if !causes.is_empty() {
            let causes = causes.join(", and ");
            return inconclusive(&format!("{causes}. The loss may be there, or at the host, {}", path.host));
        }
        suspects.push(path.host);
        let detail = format!(
            "The loss goes on whichever AS is avoided, which points to the gate's host, {}. It would also if the \
             tenant's own link or capture lost the packets, if several ASes or an unlisted one did, or if traffic \
             ignored the poisoning.",
            path.host
        );
        End::With(Verdict::Host, detail)
    }

    fn try_out(&mut self, step: Step) -> Result<Reading, End> {
        self.world.begin(step, self.pace.limit(step)).map_err(End::Failed)?;
        let known_loss = self.found.trials.first().map(Trial::loss);
        let mut open = Open::new(step, self.pace, known_loss, self.world.now());
        let trial = loop {
            match self.world.wait().map_err(End::Failed)? {
                Event::Finding(finding) => open.take(&finding, self.world.now()),
                Event::Nothing => {}
                Event::Stop => return Err(End::With(Verdict::Stopped, "The search was stopped.".into())),
            }
            if let Some(trial) = open.close(self.world.now()) {
                break trial;
            }
        };
        self.world.end(&trial).map_err(End::Failed)?;
        Ok(self.found.trials.push_mut(trial).reading)
    }
}

fn inconclusive(cause: &str) -> End {
    End::With(Verdict::Inconclusive, format!("Inconclusive: {cause}."))
}

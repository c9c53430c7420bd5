//! The files that describe the internet and the attack.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use weir_io::capture::Reader;
use weir_sites::{Crossings, Exchanges, Graph, Input, Origins, Sources, Survey, Tally};

use crate::output;

#[derive(clap::Args)]
#[group(id = "internet")]
#[command(next_help_heading = "The internet (files may be compressed with gzip or bzip2)")]
pub(super) struct Internet {
    /// CAIDA's AS relationships, serial 1 or 2
    #[arg(long, value_name = "FILE")]
    pub(super) as_rel: PathBuf,

    /// CAIDA's list of exchanges
    #[arg(long, value_name = "FILE", required_unless_present = "peeringdb")]
    ixs: Option<PathBuf>,

    /// CAIDA's list of their members
    #[arg(long, value_name = "FILE", required_unless_present = "peeringdb")]
    ix_asns: Option<PathBuf>,

    /// A dump of PeeringDB in JSON, in place of those two lists
    #[arg(long, value_name = "FILE", conflicts_with_all = ["ixs", "ix_asns"])]
    peeringdb: Option<PathBuf>,

    /// Prefixes and their origins, for sources that are addresses or a capture
    #[arg(long, value_name = "FILE", alias = "pfx2as")]
    prefix_to_as: Option<PathBuf>,
}

/// An attack on one network.
#[derive(clap::Args)]
pub(super) struct Attack {
    /// The network to protect
    #[arg(long, value_name = "ASN", value_parser = weir_sites::asn)]
    pub(super) victim: u32,

    /// A CSV of AS and weight, a list of addresses, or a capture
    #[arg(long, value_name = "FILE")]
    pub(super) sources: PathBuf,

    #[command(flatten)]
    pub(super) internet: Internet,
}

impl Internet {
    pub(super) fn load(&self, sources: &[PathBuf]) -> Result<(Graph, Exchanges, Vec<Sources>)> {
        let exchanges = match (&self.peeringdb, &self.ixs, &self.ix_asns) {
            (Some(dump), ..) => Exchanges::of_peeringdb(&Input::read(dump)?)?,
            (_, Some(ixs), Some(members)) => Exchanges::of_caida(&Input::read(ixs)?, &Input::read(members)?)?,
            _ => bail!("give --ixs and --ix-asns, or --peeringdb"),
        };
        let origins =
            self.prefix_to_as.as_ref().map(|file| Origins::parse(&Input::read(file)?)).transpose()?;
        let sets: Vec<_> =
            sources.iter().map(|file| read_sources(file, origins.as_ref())).collect::<Result<_>>()?;
        let graph = Graph::parse(&Input::read(&self.as_rel)?)?;
        exchanges.warnings.iter().for_each(output::warn);
        sets.iter().flat_map(|sources| sources.warnings(&graph)).for_each(|warning| output::warn(&warning));
        Ok((graph, exchanges, sets))
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.ixs, &self.ix_asns, &self.peeringdb, &self.prefix_to_as]
            .into_iter()
            .flatten()
            .chain([&self.as_rel])
    }
}

impl Attack {
    pub(super) fn follow(&self) -> Result<(Crossings, Exchanges)> {
        let (graph, exchanges, sets) = self.internet.load(std::slice::from_ref(&self.sources))?;
        let (asn, file) = (self.victim, self.internet.as_rel.display());
        let victim = graph.node(asn).with_context(|| format!("--victim: AS{asn} is not in {file}"))?;
        let crossings = Survey::new(&graph, &exchanges, &sets[0]).towards(victim);
        let (routed, unrouted) = (crossings.counts.routed_sources, crossings.counts.unrouted_sources);
        if unrouted > 0 {
            output::warn(&format_args!(
                "no route to AS{asn} for {unrouted} of {} sources",
                routed + unrouted
            ));
        } else if routed == 0 {
            output::warn(&format_args!("there is no source outside AS{asn}"));
        }
        Ok((crossings, exchanges))
    }
}

/// The exchanges that an option names, each once.
pub(super) fn named(exchanges: &Exchanges, option: &str, ids: &[u32]) -> Result<Vec<usize>> {
    let mut found = Vec::new();
    for &id in ids {
        let index = exchanges.index(id).map_err(|cause| anyhow!("{option}: {cause}"))?;
        found.extend((!found.contains(&index)).then_some(index));
    }
    Ok(found)
}

fn read_sources(file: &Path, origins: Option<&Origins>) -> Result<Sources> {
    if !weir_sites::is_capture(file) {
        return Ok(Sources::parse(&Input::read(file)?, origins)?);
    }
    let name = file.display().to_string();
    let origins = origins.with_context(|| format!("{name} is a capture, which needs --prefix-to-as"))?;
    let (mut reader, mut tally) = (Reader::open(file)?, Tally::default());
    while let Some(record) = reader.read()? {
        if let Ok(Some(headers)) =
            weir_wire::parse_captured(record.link, record.bytes, record.wire_len as usize)
        {
            let added = tally.add_address(origins, headers.source(), headers.length.into());
            added.map_err(|cause| anyhow!("{name}: {cause}"))?;
        }
    }
    reader.warning().inspect(output::warn);
    Ok(tally.finish(&name)?)
}

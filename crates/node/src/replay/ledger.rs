//! Records each packet's verdict. The CSV keeps the capture's order; `--write` has the order of departure.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use std::time::Duration;

use anyhow::{Context, Result, bail};
use tempfile::TempPath;
use weir_engine::{Batch, Counters, Exit, Note, Packet, Question, Reason};
use weir_io::capture::{Format, Record, Writer};
use weir_wire::{Challenge, Frame, Headers, Link};

use super::Options;
use crate::Tally;

pub(super) struct Ledger {
    pub(super) questions: Vec<Question>,

    counters: Counters,
    /// Rows from packet `written + 1` on. A packet that is still queued has none yet.
    rows: VecDeque<Option<Row>>,
    written: u64,
    /// The packets that the gate holds, by the ticket in their frame.
    tickets: HashMap<u32, Ticket>,
    verdicts: Option<(BufWriter<File>, Output)>,
    forwarded: Option<(Writer<BufWriter<File>>, Output)>,
    failure: Option<anyhow::Error>,
}

#[derive(Clone, Copy)]
struct Row {
    dropped: Option<Reason>,
    line: Option<u32>,
}

struct Ticket {
    number: u64,
    time: Duration,
    link_type: u16,
    link: Link,
    wire_len: u32,
}

/// A file that takes its name only once it is whole, so that bad input leaves an older one as it was.
struct Output {
    path: PathBuf,
    /// `None` for a pipe or a device, which is written directly.
    draft: Option<TempPath>,
}

impl Ledger {
    pub(super) fn open(options: &Options, named_files: &[PathBuf], format: Format) -> Result<Self> {
        let named = named_files.iter().map(|path| Some(path.as_path()));
        let inputs: Vec<_> = named.chain([Some(options.capture), options.rules, options.config]).collect();
        let mut verdicts = options.verdicts.map(|path| Output::create(path, &inputs)).transpose()?;
        if let Some((file, output)) = &mut verdicts {
            output.explain(writeln!(file, "packet,verdict,reason,rule"))?;
        }
        let taken = [&inputs[..], &[options.verdicts]].concat();
        let forwarded = options.write.map(|path| Output::create(path, &taken)).transpose()?;
        Ok(Self {
            questions: Vec::new(),

            counters: Counters::default(),
            rows: VecDeque::new(),
            written: 0,
            tickets: HashMap::new(),
            verdicts,
            forwarded: forwarded.map(|(file, output)| (Writer::new(file, format), output)),
            failure: None,
        })
    }

    /// Takes a packet whose verdict is known already.
    pub(super) fn settle_now(&mut self, record: &Record, dropped: Option<Reason>, line: Option<u32>) {
        let number = self.next_number();
        self.settle(number, record, Row { dropped, line });
    }

    /// Takes a packet whose verdict the gate will give.
    pub(super) fn ticket(&mut self, record: &Record) -> u32 {
        let Record { time, link_type, link, wire_len, .. } = *record;
        let number = self.next_number();
        self.tickets.insert(number as u32, Ticket { number, time, link_type, link, wire_len });
        number as u32
    }

    pub(super) fn forward(&mut self, batch: &mut Batch) {
        batch.drain().for_each(|packet| self.redeem(&packet.frame, &packet.note, None));
    }

    /// Fails if a write has failed.
    pub(super) fn check(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    pub(super) fn finish(mut self) -> Result<Tally> {
        self.check()?;
        let forwarded = self.forwarded.map(|(writer, output)| (writer.finish(), output));
        for (file, output) in
            self.verdicts.map(|(file, output)| (Ok(file), output)).into_iter().chain(forwarded)
        {
            output.explain(file.and_then(|mut file| file.flush()))?;
            if let Some(draft) = output.draft {
                draft.persist(&output.path).with_context(|| output.path.display().to_string())?;
            }
        }
        Ok(Tally::from(&self.counters))
    }

    fn next_number(&mut self) -> u64 {
        self.counters.packets += 1;
        self.rows.push_back(None);
        self.counters.packets
    }

    fn redeem(&mut self, frame: &Frame, note: &Note, dropped: Option<Reason>) {
        let Some(Ticket { number, time, link_type, link, wire_len }) = self.tickets.remove(&frame.origin)
        else {
            return;
        };
        let line = note.rule;
        let record = Record { time, link_type, link, wire_len, bytes: frame.bytes() };
        self.settle(number, &record, Row { dropped, line });
    }

    fn settle(&mut self, number: u64, record: &Record, row: Row) {
        match row.dropped {
            Some(reason) => self.counters.count_drop(reason),
            None => self.counters.forwarded += 1,
        }
        self.rows[(number - self.written - 1) as usize] = Some(row);
        if let Err(error) = self.write(record, row) {
            self.failure.get_or_insert(error);
        }
    }

    fn write(&mut self, record: &Record, row: Row) -> Result<()> {
        if let Some((writer, output)) = self.forwarded.as_mut().filter(|_| row.dropped.is_none()) {
            output.explain(writer.write(record))?;
        }
        while let Some(Some(Row { dropped, line })) = self.rows.pop_front_if(|row| row.is_some()) {
            self.written += 1;
            if let Some((file, output)) = &mut self.verdicts {
                let (verdict, reason) = dropped.map_or(("forward", ""), |reason| ("drop", reason.name()));
                let line = line.map(|line| line.to_string()).unwrap_or_default();
                output.explain(writeln!(file, "{},{verdict},{reason},{line}", self.written))?;
            }
        }
        Ok(())
    }
}

impl Exit for Ledger {
    fn drop(&mut self, frame: Frame, _: &Headers, note: &Note, reason: Reason) {
        self.redeem(&frame, note, Some(reason));
    }

    fn pardon(&mut self, _: &Frame, _: &Headers, _: &Note, _: Reason) {}

    fn challenge(&mut self, frame: Frame, _: &Headers, note: &Note, _: Challenge) {
        self.redeem(&frame, note, Some(Reason::Challenged));
    }

    fn hand_over(&mut self, _: usize, packet: Packet) {
        self.redeem(&packet.frame, &packet.note, Some(Reason::Overload));
    }

    fn ask(&mut self, question: Question) -> Option<Question> {
        self.questions.push(question);
        None
    }

    fn copy(&mut self, bytes: &[u8]) -> Option<Frame> {
        Some(Frame::copy_of(bytes))
    }

    fn recycle(&mut self, _: Frame) {}
}

impl Output {
    fn create(path: &Path, taken: &[Option<&Path>]) -> Result<(BufWriter<File>, Self)> {
        let resolve = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
        if path == Path::new("-") {
            bail!("standard output carries the summary: name a file or a pipe to write to");
        }
        let mut output = Self { path: path.into(), draft: None };
        if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return Ok((BufWriter::new(output.explain(File::create(path))?), output));
        }
        if taken.iter().flatten().any(|other| resolve(other) == resolve(path)) {
            bail!("{}: this command uses that file already, so write to another", path.display());
        }
        output.path = resolve(path).unwrap_or(output.path);
        let draft =
            tempfile::Builder::new().make_in(output.path.with_file_name(""), |draft| File::create_new(draft));
        let (file, draft) = output.explain(draft.map_err(|error| error.kind().into()))?.into_parts();
        output.draft = Some(draft);
        Ok((BufWriter::new(file), output))
    }

    fn explain<T>(&self, result: io::Result<T>) -> Result<T> {
        result.with_context(|| format!("{}: cannot write", self.path.display()))
    }
}

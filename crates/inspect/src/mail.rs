//! Finds the parts of a mail for `file_data`, and decodes those in base64.

use crate::base64::Base64;
use crate::http::Step;
use crate::window::Window;

/// Only this much of a line is read for its meaning.
const MAX_LINE: usize = 256;

#[derive(Default)]
pub(crate) struct Mail {
    part: Window,
    line: Vec<u8>,
    /// Set among a part's headers, to whether they have named base64.
    headers: Option<bool>,
    base64: Option<Base64>,
    part_ended: bool,
}

impl Mail {
    /// Reads up to the end of a part.
    pub(crate) fn feed(&mut self, bytes: &[u8]) -> Step {
        let mut step =
            Step { opened: std::mem::take(&mut self.part_ended), body_differs: true, ..Step::default() };
        if step.opened {
            self.part.clear();
        }
        self.part.settle();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            step.len += piece.len();
            self.line.extend(piece.iter().take(MAX_LINE - self.line.len()));
            match &mut self.base64 {
                Some(_) if self.line.starts_with(b"--") => {}
                Some(base64) => {
                    piece
                        .iter()
                        .filter_map(|&symbol| base64.push(symbol))
                        .for_each(|byte| self.part.push(&[byte]));
                }
                None => self.part.push(piece),
            }
            if piece.ends_with(b"\n") {
                self.end_line();
            }
            if self.part_ended {
                break;
            }
        }
        step
    }

    pub(crate) fn part(&self) -> &Window {
        &self.part
    }

    pub(crate) fn compact(&mut self) {
        self.part.shrink(0);
    }

    pub(crate) fn held(&self) -> usize {
        self.part.held() + self.line.capacity()
    }

    fn end_line(&mut self) {
        self.line.make_ascii_lowercase();
        let line = self.line.trim_ascii();
        if self.base64.is_some() {
            if line.starts_with(b"--") || line == b"." {
                self.base64 = None;
            }
        } else if line.starts_with(b"content-") && line.contains(&b':') {
            let encoding = line.strip_prefix(b"content-transfer-encoding:").unwrap_or_default();
            self.headers = Some(self.headers == Some(true) || encoding.trim_ascii().starts_with(b"base64"));
        } else if line == b"base64" && self.headers.is_some() {
            self.headers = Some(true);
        } else if let Some(encoded) = self.headers.take_if(|_| line.is_empty()) {
            (self.base64, self.part_ended) = (encoded.then(Base64::default), true);
        }
        self.line.clear();
    }
}

//! Prometheus's text format and OpenMetrics, line by line.

use anyhow::{Context, Result, bail, ensure};

use super::labels::{Labels, NAME};

/// More than any real series has, and few enough for lookups to stay cheap.
const MAX_LABELS: usize = 512;

/// The syntax of a scraped page.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Prometheus's own, with timestamps in milliseconds.
    Text,
    /// Has units, exemplars and timestamps in seconds, and must end with `# EOF`.
    OpenMetrics,
}

/// One value of one series, or an exemplar.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sample {
    /// The metric's name is among them, as `__name__`.
    pub labels: Labels,
    /// It may be NaN or infinite.
    pub value: f64,
    /// Since the Unix epoch, in either format. None if the line has no timestamp.
    pub time_ms: Option<i64>,
    /// What follows `#` on an OpenMetrics line.
    pub exemplar: Option<Box<Sample>>,
}

/// A line of a page that is neither blank nor a plain comment.
#[derive(Debug, Clone, PartialEq)]
pub enum Line {
    /// A `# HELP` line.
    Help {
        /// The name of the metric family.
        family: String,
        /// Its description, unescaped.
        text: String,
    },
    /// A `# TYPE` line.
    Type {
        /// The name of the metric family.
        family: String,
        /// Such as `counter`. It is not checked here.
        name: String,
    },
    /// A `# UNIT` line, which only OpenMetrics has.
    Unit {
        /// The name of the metric family.
        family: String,
        /// Such as `seconds`.
        name: String,
    },
    /// A series with its value.
    Sample(Sample),
}

/// Calls `visit` with each line of a page that says something.
pub fn parse_exposition(
    page: &[u8],
    format: Format,
    mut visit: impl FnMut(Line) -> Result<()>,
) -> Result<()> {
    let page = str::from_utf8(page).context("the page is not UTF-8")?;
    // Without its last line, the page may have been cut anywhere.
    ensure!(format == Format::Text || page.trim_end().ends_with("# EOF"), "the page lacks `# EOF`");
    for (index, text) in page.lines().enumerate() {
        let line = Cursor { rest: text.trim_start(), format }.line();
        line.with_context(|| format!("line {}", index + 1))?.map(&mut visit).transpose()?;
    }
    Ok(())
}

struct Cursor<'a> {
    rest: &'a str,
    format: Format,
}

impl<'a> Cursor<'a> {
    fn line(&mut self) -> Result<Option<Line>> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        if self.take('#') {
            return self.comment();
        }
        let name = self.word(|c| c == '{');
        ensure!(name.chars().all(is_name_char), "a metric name has an invalid character");
        let mut sample = self.sample(name)?;
        ensure!(!sample.labels.get(NAME).is_empty(), "a sample has no name");
        if self.format == Format::OpenMetrics && self.take('#') {
            sample.exemplar = Some(Box::new(self.sample("")?));
        }
        ensure!(self.rest.trim().is_empty(), "text follows a sample");
        Ok(Some(Line::Sample(sample)))
    }

    fn comment(&mut self) -> Result<Option<Line>> {
        let keyword = self.word(|_| false);
        if !matches!((keyword, self.format), ("HELP" | "TYPE", _) | ("UNIT", Format::OpenMetrics)) {
            return Ok(None);
        }
        let family = if self.take('"') { self.quoted()? } else { self.word(|_| false).into() };
        let text = self.rest.strip_prefix([' ', '\t']).unwrap_or(self.rest);
        Ok(Some(match keyword {
            "HELP" => {
                Line::Help { family, text: unescape(text, self.format == Format::OpenMetrics) }
            }
            "TYPE" => Line::Type { family, name: text.trim().into() },
            _ => Line::Unit { family, name: text.trim().into() },
        }))
    }

    fn sample(&mut self, name: &str) -> Result<Sample> {
        let mut pairs = Vec::from_iter((!name.is_empty()).then(|| (NAME.into(), name.into())));
        if self.take('{') {
            while !self.take('}') {
                ensure!(pairs.len() < MAX_LABELS, "a sample has more than {MAX_LABELS} labels");
                pairs.push(self.label()?);
                let has_comma = self.take(',');
                let needs_none = self.format == Format::Text || self.rest.starts_with('}');
                ensure!(has_comma || needs_none, "expected `,` or `}}`");
            }
        }
        let labels = Labels::from_distinct(pairs).context("a label is given twice")?;
        let value = self.word(|_| false).parse().ok().context("a value is not a number")?;
        let time_ms = match (self.word(|c| c == '#'), self.format) {
            ("", _) => None,
            (text, Format::Text) => Some(text.parse().ok()),
            (text, _) => Some(text.parse::<f64>().ok().map(|seconds| (seconds * 1e3) as i64)),
        };
        let time_ms =
            time_ms.map(|time| time.context("a timestamp is not a number")).transpose()?;
        Ok(Sample { labels, value, time_ms, exemplar: None })
    }

    /// `name="value"`, where the name may be quoted too. A quoted name by itself is the metric's.
    fn label(&mut self) -> Result<(String, String)> {
        let is_quoted = self.take('"');
        let name = if is_quoted { self.quoted()? } else { self.word(|c| !is_name_char(c)).into() };
        match (self.take('='), name.is_empty()) {
            (true, false) if self.take('"') => Ok((name, self.quoted()?)),
            (false, false) if is_quoted => Ok((NAME.into(), name)),
            _ => bail!("expected a label such as name=\"value\""),
        }
    }

    /// The rest of a string whose opening quote has been taken.
    fn quoted(&mut self) -> Result<String> {
        let mut is_escaped = false;
        let end = self.rest.bytes().position(|byte| {
            let ends = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            ends
        });
        let (text, rest) = self.rest.split_at(end.context("a string has no end")?);
        self.rest = &rest[1..];
        Ok(unescape(text, true))
    }

    fn take(&mut self, wanted: char) -> bool {
        self.rest = self.rest.trim_ascii_start();
        self.rest.strip_prefix(wanted).map(|rest| self.rest = rest).is_some()
    }

    fn word(&mut self, also_ends: impl Fn(char) -> bool) -> &'a str {
        let rest = self.rest.trim_ascii_start();
        let end = rest.find(|c: char| c.is_ascii_whitespace() || also_ends(c));
        let (word, rest) = rest.split_at(end.unwrap_or(rest.len()));
        self.rest = rest;
        word
    }
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == ':'
}

fn unescape(text: &str, quotes_too: bool) -> String {
    if !text.contains('\\') {
        return text.into();
    }
    let plain = |piece: &str| {
        let piece = piece.replace(r"\n", "\n");
        if quotes_too { piece.replace(r#"\""#, "\"") } else { piece }
    };
    text.split(r"\\").map(plain).collect::<Vec<_>>().join(r"\")
}

//! Colour and width of terminal output.

use std::fmt::Display;

use deepspan_core::text::printable;

/// A way to set text off in a terminal. Each value is its ANSI code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ink {
    /// Heavier than the text around it.
    Bold = 1,
    /// Fainter than the text around it, as a table's header is.
    Dim = 2,
    /// The terminal's red text.
    Red = 31,
    /// The terminal's green text.
    Green = 32,
    /// The terminal's yellow text.
    Yellow = 33,
    /// The terminal's blue text.
    Blue = 34,
    /// The terminal's cyan text.
    Cyan = 36,
}

/// What the output can show.
#[derive(Debug, Clone, Copy)]
pub struct Style {
    /// Whether to write ANSI escape codes.
    pub colour: bool,
    /// In columns.
    pub width: usize,
}

impl Style {
    /// For files and pipes.
    pub const PLAIN: Self = Self { colour: false, width: 100 };

    /// `text` with its control characters escaped, in colour if that is on.
    pub fn paint(self, ink: Ink, text: impl Display) -> String {
        let text = text.to_string();
        let text = printable(&text);
        if self.colour { format!("\x1b[{}m{text}\x1b[0m", ink as u8) } else { text.into_owned() }
    }

    /// Escapes `text` and breaks it into lines that fit after `indent` columns.
    pub fn wrap(self, indent: usize, text: &str) -> Vec<String> {
        let room = self.width.saturating_sub(indent).max(30);
        let mut lines: Vec<String> = Vec::new();
        let mut words: Vec<String> = Vec::new();
        for word in printable(text).split(' ') {
            match words.last_mut() {
                Some(number) if is_unit(word) => number.extend([" ", word]),
                _ => words.push(word.into()),
            }
        }
        for word in &words {
            match lines.last_mut() {
                Some(line) if line.chars().count() + word.chars().count() < room => {
                    line.extend([" ", word]);
                }
                _ => lines.push(word.into()),
            }
        }
        lines
    }

    /// Wrapped lines: the first after `lead`, the others under it.
    pub fn paragraph(self, lead: &str, text: &str) -> String {
        let indent = lead.chars().count();
        format!("{lead}{}\n", self.wrap(indent, text).join(&format!("\n{:indent$}", "")))
    }

    /// Aligned columns under a dim header. `numeric` columns are set to the right.
    pub fn table(self, header: &[&str], numeric: &[usize], rows: &[Vec<String>]) -> String {
        let escape = |cell: &str| crate::trace::shorten(&printable(cell), 48);
        let mut cells = vec![header.iter().map(|cell| escape(cell)).collect::<Vec<_>>()];
        cells.extend(rows.iter().map(|row| row.iter().map(|cell| escape(cell)).collect()));
        let width = |column: usize| cells.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<usize> = (0..header.len()).filter_map(width).collect();
        let mut out = String::new();
        for (position, row) in cells.iter().enumerate() {
            let pad = |(column, (cell, &width)): (usize, (&String, &usize))| {
                if numeric.contains(&column) {
                    format!("  {cell:>width$}")
                } else {
                    format!("  {cell:width$}")
                }
            };
            let line: String = row.iter().zip(&widths).enumerate().map(pad).collect();
            let line = line.trim_end();
            out += &if position == 0 { self.paint(Ink::Dim, line) } else { line.into() };
            out.push('\n');
        }
        out
    }
}

/// A line does not break between a number and its unit.
fn is_unit(word: &str) -> bool {
    let word = word.trim_end_matches([':', ',', '.', ')']);
    matches!(word, "ns" | "µs" | "ms" | "s" | "B" | "KiB" | "MiB" | "GiB")
}

//! What is wrong with a config, collected so that it can all be reported at once.

use std::fmt;

use super::KeyPath;
use crate::text::printable;

/// Whether a problem stops the config from being used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    /// It is reported, and the config still runs.
    Warning,
    /// The config is refused.
    Error,
}

/// One thing that is wrong with a config, and where.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// Whether it stops the config from being used.
    pub severity: Severity,
    /// The file and line, once known.
    pub place: Option<String>,
    /// The key at fault. Empty if it concerns the whole config.
    pub path: KeyPath,
    /// What is wrong, without the place or the path.
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = Some(self.path.to_string()).filter(|path| !path.is_empty());
        for prefix in self.place.iter().chain(&path) {
            write!(f, "{}: ", printable(prefix))?;
        }
        f.write_str(&printable(&self.message))
    }
}

/// Errors and warnings, in the order in which they were found.
#[derive(Debug, Clone, Default)]
pub struct Problems(pub(super) Vec<Problem>);

impl Problems {
    /// Records an error at `path`, unless the same one is there already.
    pub fn error(&mut self, path: KeyPath, message: impl fmt::Display) {
        self.add(Severity::Error, path, message);
    }

    /// Records a warning at `path`, unless the same one is there already.
    pub fn warn(&mut self, path: KeyPath, message: impl fmt::Display) {
        self.add(Severity::Warning, path, message);
    }

    fn add(&mut self, severity: Severity, path: KeyPath, message: impl fmt::Display) {
        let problem = Problem { severity, place: None, path, message: format!("{message:#}") };
        if !self.0.contains(&problem) {
            self.0.push(problem);
        }
    }

    /// Adds all of `other`, without looking for repeats.
    pub fn append(&mut self, mut other: Problems) {
        self.0.append(&mut other.0);
    }

    /// Forgets the problems for which `keep` returns false.
    pub fn retain(&mut self, keep: impl FnMut(&Problem) -> bool) {
        self.0.retain(keep);
    }

    /// The problems that stop the config from being used.
    pub fn errors(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter().filter(|problem| problem.severity == Severity::Error)
    }

    /// The problems with which the config can still run.
    pub fn warnings(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter().filter(|problem| problem.severity == Severity::Warning)
    }

    /// Whether the config must be refused.
    pub fn has_errors(&self) -> bool {
        self.errors().next().is_some()
    }
}

/// Lists the errors, one to a line.
impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("invalid configuration:")?;
        self.errors().try_for_each(|problem| write!(f, "\n  {problem}"))
    }
}

impl std::error::Error for Problems {}

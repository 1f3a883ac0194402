//! One component's part of the config.

use std::cell::RefCell;
use std::fmt;

use foldhash::HashSet;
use serde::de::DeserializeOwned;

use super::de::{Findings, Position, Reader, unknown_key};
use super::{KeyPath, Node, Problems};

/// Reads settings and collects what is wrong with them. Reading never fails, so that one run
/// reports every problem; a component whose section has an error is never built.
///
/// Settings are plain structs with `#[derive(Deserialize)]` and `#[serde(default)]`. Unknown keys
/// are reported at every depth, without `deny_unknown_fields`. In place of `#[serde(flatten)]`,
/// call [`read`](Self::read) once for each struct that shares the section.
pub struct Section<'a> {
    node: &'a Node,
    path: KeyPath,
    findings: RefCell<Findings>,
}

impl<'a> Section<'a> {
    /// Begins to read `node`. Problems are reported under `path`, its place in the config.
    pub fn new(node: &'a Node, path: KeyPath) -> Self {
        Self { node, path, findings: RefCell::default() }
    }

    /// Reads the keys that the struct `T` names. A bad value is reported and left at its default.
    pub fn read<T: DeserializeOwned + Default>(&mut self) -> T {
        loop {
            let path = self.path.clone();
            let reader = Reader {
                node: self.node,
                path,
                position: Position::Root,
                findings: &self.findings,
            };
            match T::deserialize(reader) {
                Ok(settings) => return settings,
                Err(error) if self.leave_out(&error) => {}
                Err(_) => return T::default(),
            }
        }
    }

    /// Reports a failed value, and returns whether to try again without it.
    fn leave_out(&mut self, error: &super::de::Error) -> bool {
        let findings = self.findings.get_mut();
        let path = error.path.clone().unwrap_or_else(|| self.path.clone());
        let already_reported = error.missing_key.is_some_and(|key| {
            findings.problems.errors().any(|problem| problem.path == path.join(key))
        });
        if let Some(message) = error.message.as_ref().filter(|_| !already_reported) {
            findings.problems.error(path.clone(), message);
        }
        error.path.is_some() && findings.left_out.insert(path)
    }

    /// Reads the block at `key` as a section of its own, if it is present (even if empty).
    pub fn nested<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&mut Section<'a>) -> T,
    ) -> Option<T> {
        let node = self.raw(key)?;
        Some(self.within(node, self.path.join(key), read))
    }

    /// Reads each item of the list at `key` as a section of its own.
    pub fn each<T>(
        &mut self,
        key: &'static str,
        mut read: impl FnMut(&mut Section<'a>) -> T,
    ) -> Vec<T> {
        let items = match self.raw(key).map(Node::plain) {
            Some(Node::List(items)) => &items[..],
            other => {
                self.check(other.is_none_or(Node::is_null), key, "expected a list");
                &[]
            }
        };
        let read_item =
            |(index, item)| self.within(item, self.path.join(key).join(index), &mut read);
        items.iter().enumerate().map(read_item).collect()
    }

    fn within<T>(
        &mut self,
        node: &'a Node,
        path: KeyPath,
        read: impl FnOnce(&mut Section<'a>) -> T,
    ) -> T {
        let mut nested = Section::new(node, path);
        let settings = read(&mut nested);
        let (problems, secrets) = nested.finish();
        let findings = self.findings.get_mut();
        findings.problems.append(problems);
        findings.secrets.extend(secrets);
        settings
    }

    /// Takes the value at `key` as it is, for the caller to check.
    pub fn raw(&mut self, key: &'static str) -> Option<&'a Node> {
        self.findings.get_mut().claimed.push(key);
        self.node.get(key)
    }

    /// Whether the config has `key`, a path such as `tls::ca_file`.
    pub fn has(&self, key: &str) -> bool {
        key.split("::").try_fold(self.node, Node::get).is_some()
    }

    /// Reports an error at `key`: a path such as `policies::0::name`, or empty for the section.
    pub fn error(&mut self, key: &str, message: impl fmt::Display) {
        self.findings.get_mut().problems.error(self.path.join(key), message);
    }

    /// As [`error`](Self::error), for something that does not stop the config from running.
    pub fn warn(&mut self, key: &str, message: impl fmt::Display) {
        self.findings.get_mut().problems.warn(self.path.join(key), message);
    }

    /// Reports an error at `key` unless `condition` holds.
    pub fn check(&mut self, condition: bool, key: &str, message: impl fmt::Display) {
        if condition {
            return;
        }
        match message.to_string() {
            rule if rule.starts_with("must") && !key.is_empty() && !self.has(key) => {
                self.error(key, format_args!("is missing, and {rule}"));
            }
            message => self.error(key, message),
        }
    }

    /// Accepts Collector keys that have no meaning here, with a warning for each that is present.
    pub fn ignore(&mut self, keys: &[&'static str], reason: &str) {
        for key in keys {
            if self.raw(key).is_some() {
                self.warn(key, format_args!("has no effect: {reason}"));
            }
        }
    }

    /// Refuses Collector keys that are not supported, with an error for each that is present.
    pub fn reject(&mut self, keys: &[&'static str], reason: &str) {
        for key in keys.iter().filter(|key| self.node.get(key).is_some()) {
            self.findings.get_mut().claimed.push(key);
            self.error(key, format_args!("is not supported: {reason}"));
        }
    }

    /// Reports the keys that nothing read, and returns all problems and the places of secrets.
    pub fn finish(self) -> (Problems, HashSet<KeyPath>) {
        let Findings { mut problems, secrets, mut claimed, .. } = self.findings.into_inner();
        claimed.sort_unstable();
        claimed.dedup();
        if !matches!(self.node.plain(), Node::Map(_) | Node::Null) {
            problems.error(
                self.path.clone(),
                format_args!("expected a map, found {}", self.node.describe()),
            );
        }
        for (key, _) in self.node.entries() {
            if !claimed.contains(&key.as_str()) {
                problems.error(self.path.join(key), unknown_key(key, &claimed));
            }
        }
        (problems, secrets)
    }
}

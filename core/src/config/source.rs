//! Fetching and merging the locations given to `--config` and `--set`.

use std::io::Read;

use super::expand::Expander;
use super::{KeyPath, Node, Problems, yaml};

/// The most that one config location may hold.
const MAX_BYTES: u64 = 16 << 20;

type Environment = dyn Fn(&str) -> Option<String> + Send + Sync;
type Fetch = dyn Fn(&str) -> Result<Vec<u8>, String> + Send + Sync;

/// Resolves config locations: `file:`, `env:`, `yaml:` and, given a downloader, `http(s):`.
pub struct Loader {
    environment: Box<Environment>,
    files: Box<Fetch>,
    download: Option<Box<Fetch>>,
}

impl Default for Loader {
    fn default() -> Self {
        Self {
            environment: Box::new(|name| std::env::var(name).ok()),
            files: Box::new(read_file),
            download: None,
        }
    }
}

/// A merged and expanded config.
#[derive(Debug, Clone, Default)]
pub struct Document {
    /// The top-level map, with keys such as `receivers` and `service`.
    pub root: Node,
    /// The name and text of each location, in order.
    sources: Vec<(String, String)>,
}

impl Loader {
    /// Takes variables from `lookup` in place of the process's environment.
    pub fn with_environment(
        self,
        lookup: impl Fn(&str) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self { environment: Box::new(lookup), ..self }
    }

    /// Gives the paths of `file:` locations to `read` in place of the filesystem.
    pub fn with_files(
        self,
        read: impl Fn(&str) -> Result<Vec<u8>, String> + Send + Sync + 'static,
    ) -> Self {
        Self { files: Box::new(read), ..self }
    }

    /// Allows `http:` and `https:` locations. `download` is given the whole URL.
    pub fn with_download(
        self,
        download: impl Fn(&str) -> Result<Vec<u8>, String> + Send + Sync + 'static,
    ) -> Self {
        Self { download: Some(Box::new(download)), ..self }
    }

    /// Merges `locations` left to right, then each `key.path=value` of `overrides`, and expands references.
    pub fn load(
        &self,
        locations: &[String],
        overrides: &[String],
        problems: &mut Problems,
    ) -> Document {
        let mut document = Document { root: Node::Map(Vec::new()), sources: Vec::new() };
        for location in locations {
            if let Err(message) = self.add_location(location, &mut document, problems) {
                problems.error(KeyPath::default(), message);
            }
        }
        for assignment in overrides {
            match parse_override(assignment) {
                Ok(node) => document.root.merge(node),
                Err(message) => problems.error(KeyPath::default(), message),
            }
        }
        Expander::new(self, problems).expand(&mut document.root, &KeyPath::default(), 0);
        document
    }

    fn add_location(
        &self,
        location: &str,
        document: &mut Document,
        problems: &mut Problems,
    ) -> Result<(), String> {
        let is_scheme = |scheme: &str| {
            scheme.len() > 1
                && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-".contains(c))
        };
        let (scheme, selector) = location
            .split_once(':')
            .filter(|(scheme, _)| is_scheme(scheme))
            .unwrap_or(("file", location));
        let name = display_name(scheme, selector);
        let text = self.retrieve(scheme, selector)?.ok_or_else(|| format!("{name} is not set"))?;
        // Text that was copied from a web page often has them.
        let is_odd =
            |line: &str| line.contains(":\u{a0}") || line.trim_ascii_start().starts_with('\u{a0}');
        let hint = text.lines().position(is_odd).map(|index| {
            format!("{name}:{} has a no-break space, which YAML takes for text", index + 1)
        });
        hint.iter().for_each(|hint| problems.warn(KeyPath::default(), hint));
        let hint = hint.map_or(String::new(), |hint| format!("; {hint}"));
        match yaml::parse(&text).map_err(|error| format!("{name}: {error}{hint}"))? {
            Node::Null => {}
            map @ Node::Map(_) => document.root.merge(nest_paths(map)),
            other => return Err(format!("{name}: expected a map, found {}", other.describe())),
        }
        document.sources.push((name, text));
        Ok(())
    }

    /// The text at a location; None for an environment variable that is not set.
    pub(super) fn retrieve(&self, scheme: &str, selector: &str) -> Result<Option<String>, String> {
        let bytes = match (scheme, &self.download) {
            ("env", _) => return self.variable(selector),
            ("yaml", _) => return Ok(Some(selector.to_owned())),
            ("file", _) => (self.files)(selector),
            ("http" | "https", Some(download)) => download(&format!("{scheme}:{selector}")),
            _ => {
                return Err(format!(
                    "unknown provider `{scheme}`; use file, env, yaml, http or https"
                ));
            }
        };
        let text = bytes.and_then(|bytes| match bytes.len() as u64 {
            0..=MAX_BYTES => yaml::decode(bytes).map_err(String::from),
            _ => Err(format!("it is larger than {} MiB", MAX_BYTES >> 20)),
        });
        text.map(Some)
            .map_err(|cause| format!("cannot read {}: {cause}", display_name(scheme, selector)))
    }

    /// Unlike the shell's, the default applies only to a variable that is not set at all.
    fn variable(&self, selector: &str) -> Result<Option<String>, String> {
        let (name, default) = match selector.split_once(":-") {
            Some((name, default)) => (name, Some(default.to_owned())),
            None => (selector, None),
        };
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        // The name is not shown: it may be part of a secret that happens to hold `${`.
        if !starts_well || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err("a reference is not a valid name for an environment variable".into());
        }
        Ok((self.environment)(name).or(default))
    }
}

fn read_file(path: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    Ok(bytes)
}

/// Names a location without the parts that may hold secrets.
fn display_name(scheme: &str, selector: &str) -> String {
    let before = |text: &str, mark: char| text.split(mark).next().unwrap_or_default().to_owned();
    match scheme {
        "file" => selector.to_owned(),
        "yaml" => "inline YAML".to_owned(),
        "env" => format!("env:{}", before(selector, ':')),
        _ => {
            let address = before(selector.trim_start_matches('/'), '?');
            format!("{scheme}://{}", address.rsplit('@').next().unwrap_or_default())
        }
    }
}

fn parse_override(assignment: &str) -> Result<Node, String> {
    let (key, value) = assignment.split_once('=').ok_or("--set takes key.path=value")?;
    let value = yaml::parse(value.trim()).map_err(|error| format!("--set {key}: {error}"))?;
    Ok(nest_paths(Node::Map(vec![(key.trim().replace('.', "::"), value)])))
}

/// Turns a key such as `a::b` into nested maps.
fn nest_paths(node: Node) -> Node {
    let Node::Map(entries) = node else {
        return node;
    };
    let mut nested = Node::Map(Vec::new());
    for (key, value) in entries {
        let wrap = |inner: Node, step: &str| Node::Map(vec![(step.to_owned(), inner)]);
        nested.merge(key.rsplitn(64, "::").fold(nest_paths(value), wrap));
    }
    nested
}

impl Document {
    /// The text of each location, as it was written.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.sources.iter().map(|(_, text)| text.as_str())
    }

    /// Gives each problem the file and line of its key, or of the nearest key above it.
    pub fn locate(&self, problems: &mut Problems) {
        for problem in problems.0.iter_mut().filter(|problem| problem.place.is_none()) {
            let steps = problem.path.steps();
            problem.place = (1..=steps.len()).rev().find_map(|length| {
                self.sources.iter().rev().find_map(|(name, text)| {
                    Some(format!("{name}:{}", yaml::line_of(text, &steps[..length])?))
                })
            });
            if let ([(name, _)], None, false) =
                (&self.sources[..], &problem.place, steps.is_empty())
            {
                problem.place = Some(name.clone());
            }
        }
    }
}

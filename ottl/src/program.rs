//! Lists of statements and conditions, with their context and error mode.

use deepspan_core::data::{Signal, SpanRef};
use deepspan_core::text::printable;
use serde::Deserialize;

use crate::compile::Compiler;
use crate::expression::Condition;
use crate::functions::{Argument, Editor};
use crate::syntax::{self, Node};
use crate::view::{Item, Level};
use crate::{Context, Error, Result};

/// What happens when a statement or condition fails on an item.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum ErrorMode {
    /// Report it and go on to the next one.
    #[default]
    Ignore,
    /// Go on to the next one without a word.
    Silent,
    /// Fail the whole batch.
    Propagate,
}

impl TryFrom<String> for ErrorMode {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.to_lowercase().as_str() {
            "ignore" => Ok(Self::Ignore),
            "silent" => Ok(Self::Silent),
            "propagate" => Ok(Self::Propagate),
            _ => Err(format!("expected ignore, silent or propagate, found `{name}`")),
        }
    }
}

/// The failures that [`ErrorMode::Ignore`] passed over.
#[derive(Debug, Default)]
pub struct Failures {
    /// One for each statement or condition that failed, on each item.
    pub count: u64,
    /// The earliest, with the text that failed, for the log.
    pub first: Option<Error>,
}

impl ErrorMode {
    #[cold]
    fn handle(self, error: Error, source: &str, failures: &mut Failures) -> Result<()> {
        let located = || Error::from(format!("`{source}` failed: {error}"));
        match self {
            Self::Propagate => return Err(located()),
            Self::Ignore => {
                failures.count += 1;
                failures.first.get_or_insert_with(located);
            }
            Self::Silent => {}
        }
        Ok(())
    }
}

/// Why a statement or condition cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("`{text}`: {reason}")]
pub struct LoadError {
    /// The start of the statement or condition.
    pub text: String,
    /// What is wrong with it, with control characters escaped.
    pub reason: String,
}

fn excerpt(text: &str) -> String {
    printable(&text[..text.floor_char_boundary(300)]).into_owned()
}

fn load_error(text: &str, reason: impl ToString) -> LoadError {
    LoadError { text: excerpt(text), reason: printable(&reason.to_string()).into_owned() }
}

/// Texts with their syntax trees.
struct Parsed<'t, T>(Vec<(&'t str, T)>);

impl<'t, T> Parsed<'t, T> {
    fn new(
        texts: &'t [String],
        parse: fn(&str) -> Result<T, syntax::SyntaxError>,
    ) -> Result<Self, LoadError> {
        let parse = |text: &'t String| match parse(text) {
            Ok(tree) => Ok((text.as_str(), tree)),
            Err(error) => Err(load_error(text, error)),
        };
        texts.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }

    fn compile<C>(&self, compile: impl Fn(&T) -> Result<C>) -> Result<Vec<(String, C)>, LoadError> {
        let compile = |(text, tree): &(&str, T)| match compile(tree) {
            Ok(compiled) => Ok((excerpt(text), compiled)),
            Err(error) => Err(load_error(text, error)),
        };
        self.0.iter().map(compile).collect()
    }
}

/// Compiles for `context`, or else for the outermost context that reaches every path, function and enum.
fn in_context<T>(
    context: Option<Context>,
    signal: Signal,
    statements: &Parsed<'_, syntax::Statement>,
    conditions: &Parsed<'_, Node>,
    compile: impl Fn(Compiler) -> Result<T, LoadError>,
) -> Result<T, LoadError> {
    let texts = statements.0.iter().map(|(text, _)| *text);
    let first = texts.chain(conditions.0.iter().map(|(text, _)| *text)).next().unwrap_or_default();
    let contexts = Context::of(signal);
    let mut innermost = None;
    let mut note = |names: &[String]| {
        innermost = innermost.max(Context::named(&names[0]).filter(|_| names.len() > 1));
    };
    for (_, statement) in &statements.0 {
        statement.editor.each_path(&mut note);
        statement.condition.iter().for_each(|condition| condition.each_path(&mut note));
    }
    conditions.0.iter().for_each(|(_, condition)| condition.each_path(&mut note));
    let Some(start) = context.or(innermost) else {
        let reason = "cannot infer a context: start paths with theirs, or set `context`";
        return Err(load_error(first, reason));
    };
    if !contexts.contains(&start) {
        let reason = format!("{} have no {} context", signal.name(), start.name());
        return Err(load_error(first, reason));
    }
    let attempt = |at| compile(Compiler { signal, context: at, allow_bare: context.is_some() });
    attempt(start).or_else(|error| {
        let mut inner = contexts.iter().filter(|at| context.is_none() && **at > start);
        inner.find_map(|at| attempt(*at).ok()).ok_or(error)
    })
}

/// Conditions of which any one is enough.
#[derive(Debug)]
pub struct Conditions {
    context: Context,
    error_mode: ErrorMode,
    conditions: Vec<(String, Condition)>,
}

impl Conditions {
    /// Without a `context`, it is inferred from the paths, which must then all name theirs.
    pub fn compile(
        context: Option<Context>,
        signal: Signal,
        texts: &[String],
        error_mode: ErrorMode,
    ) -> Result<Self, LoadError> {
        let parsed = Parsed::new(texts, syntax::parse_condition)?;
        in_context(context, signal, &Parsed(Vec::new()), &parsed, |compiler| {
            Self::new(compiler, &parsed, error_mode)
        })
    }

    fn new(
        compiler: Compiler,
        parsed: &Parsed<'_, Node>,
        error_mode: ErrorMode,
    ) -> Result<Self, LoadError> {
        let conditions = parsed.compile(|node| compiler.condition(node))?;
        Ok(Self { context: compiler.context, error_mode, conditions })
    }

    /// The context that was given or inferred, whose items these must be run on.
    pub fn context(&self) -> Context {
        self.context
    }

    /// Fails only under [`ErrorMode::Propagate`]; otherwise a condition that fails is false.
    #[inline]
    pub fn matches<'a>(&'a self, item: &Item<'a>, failures: &mut Failures) -> Result<bool> {
        for (source, condition) in &self.conditions {
            match condition.holds(item) {
                Ok(true) => return Ok(true),
                Ok(false) => {}
                Err(error) => self.error_mode.handle(error, source, failures)?,
            }
        }
        Ok(false)
    }

    /// Whether the span matches, or in the spanevent context, any of its events.
    pub fn matches_span(&self, span: SpanRef<'_>, failures: &mut Failures) -> Result<bool> {
        let is_of_events = self.context == Context::SpanEvent;
        if self.conditions.is_empty() || (is_of_events && !span.has_events) {
            return Ok(false);
        }
        let mut item = Item::of_span(span);
        if !is_of_events {
            return self.matches(&item, failures);
        }
        for (position, event) in span.events().enumerate() {
            item.position = position;
            item.enter(Level::Point, event.into());
            if self.matches(&item, failures)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[derive(Debug)]
struct Statement {
    editor: Editor,
    arguments: Vec<Argument>,
    condition: Option<Condition>,
}

/// Statements that run in order on each item that matches any of their conditions.
#[derive(Debug)]
pub struct Statements {
    guard: Conditions,
    statements: Vec<(String, Statement)>,
}

impl Statements {
    /// With no `conditions`, the statements run on every item.
    pub fn compile(
        context: Option<Context>,
        signal: Signal,
        statements: &[String],
        conditions: &[String],
        error_mode: ErrorMode,
    ) -> Result<Self, LoadError> {
        let statements = Parsed::new(statements, syntax::parse_statement)?;
        let conditions = Parsed::new(conditions, syntax::parse_condition)?;
        in_context(context, signal, &statements, &conditions, |compiler| {
            let statements = statements.compile(|statement| {
                let (editor, arguments) = compiler.editor(&statement.editor)?;
                let condition = statement.condition.as_ref().map(|node| compiler.condition(node));
                Ok(Statement { editor, arguments, condition: condition.transpose()? })
            })?;
            Ok(Self { guard: Conditions::new(compiler, &conditions, error_mode)?, statements })
        })
    }

    /// The context that was given or inferred, whose items these must be run on.
    pub fn context(&self) -> Context {
        self.guard.context
    }

    /// Fails only under [`ErrorMode::Propagate`]. The item's cache is left for the caller to empty.
    pub fn run<'a>(&'a self, item: &mut Item<'a>, failures: &mut Failures) -> Result<()> {
        if self.guard.conditions.is_empty() || self.guard.matches(item, failures)? {
            for (source, Statement { editor, arguments, condition }) in &self.statements {
                let outcome = match condition.as_ref().map_or(Ok(true), |when| when.holds(item)) {
                    Ok(true) => editor(arguments, item),
                    other => other.map(drop),
                };
                if let Err(error) = outcome {
                    self.guard.error_mode.handle(error, source, failures)?;
                }
            }
        }
        Ok(())
    }
}

/// Whether `text` is a statement or a condition in any context. This is the entry point for fuzzing.
pub fn check(text: &str) -> Result<(), LoadError> {
    let (texts, mode) = ([text.to_owned()], ErrorMode::Silent);
    let is_statement = syntax::parse_statement(text)
        .is_ok_and(|parsed| parsed.editor.name.starts_with(|first: char| first.is_lowercase()));
    let mut outcome = Ok(());
    for &signal in Signal::ALL {
        for context in Context::of(signal).iter().copied().map(Some).chain([None]) {
            outcome = match is_statement {
                true => Statements::compile(context, signal, &texts, &[], mode).map(drop),
                false => Conditions::compile(context, signal, &texts, mode).map(drop),
            };
            if outcome.is_ok() {
                return outcome;
            }
        }
    }
    outcome
}

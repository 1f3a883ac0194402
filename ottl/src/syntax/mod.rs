//! OTTL's grammar. One tree serves values and conditions; the compiler tells them apart.

mod lexer;
mod parser;

use crate::Value;
use crate::operators::{Arithmetic, Comparison};

/// Brackets and calls may nest this deep.
pub const MAX_NESTING: usize = 64;
/// The longest statement or condition, in bytes.
pub const MAX_LENGTH: usize = 1 << 20;

pub use parser::{parse_condition, parse_statement};

/// Why text is not OTTL, and where.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message} (at byte {offset})")]
pub struct SyntaxError {
    /// Bytes from the start of the text.
    pub offset: usize,
    /// What is wrong there, such as what was expected.
    pub message: String,
}

impl SyntaxError {
    fn at(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }
}

/// A parsed statement: `editor(...) where condition`.
#[derive(Debug, Clone, PartialEq)]
pub struct Statement {
    /// The function that makes the change.
    pub editor: Call,
    /// What follows `where`. None runs the editor on every item.
    pub condition: Option<Node>,
}

/// A call of an editor or a converter.
#[derive(Debug, Clone, PartialEq)]
pub struct Call {
    /// The function's name, which may not be a known one.
    pub name: String,
    /// With their names, where given.
    pub arguments: Vec<(Option<String>, Node)>,
}

/// Chains are flat, so that the depth of a tree is bounded by its brackets.
#[derive(Debug, Clone, PartialEq)]
pub enum Node {
    /// A number, a string, bytes, a bool or nil.
    Literal(Value<'static>),
    /// An enum, or the name of a function.
    Symbol(String),
    /// The names between dots, and the keys after the last.
    Path(Vec<String>, Vec<Node>),
    /// A call, and the keys after it.
    Call(Call, Vec<Node>),
    /// `[a, b]`.
    List(Vec<Node>),
    /// `{"key": value}`, in the order written.
    Map(Vec<(Node, Node)>),
    /// `(a, b) => body`: the names of the parameters, and the body.
    Lambda(Vec<String>, Box<Node>),
    /// A leading `-`.
    Negate(Box<Node>),
    /// The first operand, then operators of equal precedence to apply from left to right.
    Math(Box<Node>, Vec<(Arithmetic, Node)>),
    /// Two operands with an operator such as `==` between them.
    Compare(Box<Node>, Comparison, Box<Node>),
    /// `not`, before a comparison or a value.
    Not(Box<Node>),
    /// Two or more operands joined by `and`.
    And(Vec<Node>),
    /// Two or more operands joined by `or`.
    Or(Vec<Node>),
}

impl Call {
    pub(crate) fn each_path(&self, visit: &mut dyn FnMut(&[String])) {
        self.arguments.iter().for_each(|(_, argument)| argument.each_path(visit));
    }
}

impl Node {
    pub(crate) fn each_path(&self, visit: &mut dyn FnMut(&[String])) {
        let children: Vec<&Node> = match self {
            Self::Literal(_) | Self::Symbol(_) => Vec::new(),
            Self::Path(names, keys) => {
                visit(names);
                keys.iter().collect()
            }
            Self::Call(call, keys) => {
                call.each_path(visit);
                keys.iter().collect()
            }
            Self::List(nodes) | Self::And(nodes) | Self::Or(nodes) => nodes.iter().collect(),
            Self::Map(pairs) => pairs.iter().flat_map(|(key, value)| [key, value]).collect(),
            Self::Lambda(_, node) | Self::Negate(node) | Self::Not(node) => vec![node],
            Self::Math(first, rest) => {
                rest.iter().map(|(_, node)| node).chain([&**first]).collect()
            }
            Self::Compare(left, _, right) => vec![left, right],
        };
        children.into_iter().for_each(|child| child.each_path(visit));
    }
}

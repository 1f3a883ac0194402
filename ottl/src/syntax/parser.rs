//! Recursive descent without backtracking.

use super::lexer::{Token, tokens};
use super::{Call, MAX_LENGTH, MAX_NESTING, Node, Statement, SyntaxError};
use crate::Value;
use crate::operators::{Arithmetic, Comparison};

type Parsed<T> = Result<T, SyntaxError>;

/// Parses `editor(...)` with any `where` clause. Names are not checked until it is compiled.
pub fn parse_statement(text: &str) -> Parsed<Statement> {
    let mut parser = Parser::new(text)?;
    let Token::Word(name) = *parser.peek(0) else { return Err(parser.expected("a function")) };
    parser.position += 1;
    let editor = parser.call(name)?;
    let condition = parser.take_word("where").then(|| parser.expression()).transpose()?;
    parser.finish(Statement { editor, condition })
}

/// Parses one expression. That it gives a bool is not checked here.
pub fn parse_condition(text: &str) -> Parsed<Node> {
    let mut parser = Parser::new(text)?;
    let condition = parser.expression()?;
    parser.finish(condition)
}

struct Parser<'t> {
    tokens: Vec<(usize, Token<'t>)>,
    position: usize,
    depth: usize,
}

impl<'t> Parser<'t> {
    fn new(text: &'t str) -> Parsed<Self> {
        if text.len() > MAX_LENGTH {
            return Err(SyntaxError::at(MAX_LENGTH, "the text is too long"));
        }
        Ok(Self { tokens: tokens(text)?, position: 0, depth: 0 })
    }

    fn finish<T>(self, parsed: T) -> Parsed<T> {
        if *self.peek(0) == Token::End { Ok(parsed) } else { Err(self.expected("the end")) }
    }

    fn peek(&self, ahead: usize) -> &Token<'t> {
        self.tokens.get(self.position + ahead).map_or(&Token::End, |(_, token)| token)
    }

    fn error(&self, message: String) -> SyntaxError {
        SyntaxError::at(self.tokens[self.position.min(self.tokens.len() - 1)].0, message)
    }

    fn expected(&self, what: &str) -> SyntaxError {
        self.error(match self.peek(0) {
            Token::Word(text) | Token::Mark(text) => format!("expected {what}, found `{text}`"),
            Token::End => format!("expected {what}, found the end"),
            _ => format!("expected {what}, found a literal"),
        })
    }

    fn take_token(&mut self, token: Token<'_>) -> bool {
        let is_next = *self.peek(0) == token;
        self.position += usize::from(is_next);
        is_next
    }

    fn take(&mut self, mark: &'static str) -> bool {
        self.take_token(Token::Mark(mark))
    }

    fn take_word(&mut self, word: &str) -> bool {
        self.take_token(Token::Word(word))
    }

    fn take_any<T: Copy>(&mut self, marks: &[(&'static str, T)]) -> Option<T> {
        marks.iter().find(|(mark, _)| self.take(mark)).map(|(_, meaning)| *meaning)
    }

    fn require(&mut self, mark: &'static str) -> Parsed<()> {
        if self.take(mark) { Ok(()) } else { Err(self.expected(&format!("`{mark}`"))) }
    }

    /// Elements between commas, up to `close`.
    fn separated<T>(
        &mut self,
        close: &'static str,
        element: fn(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        let mut elements = Vec::new();
        while !self.take(close) {
            if !elements.is_empty() && !self.take(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
            elements.push(element(self)?);
        }
        Ok(elements)
    }

    fn expression(&mut self) -> Parsed<Node> {
        self.nested(|parser| {
            parser.chain("or", Node::Or, |parser| parser.chain("and", Node::And, Self::negation))
        })
    }

    fn nested(&mut self, parse: fn(&mut Self) -> Parsed<Node>) -> Parsed<Node> {
        if self.depth == MAX_NESTING {
            return Err(self.error(format!("nested more than {MAX_NESTING} deep")));
        }
        self.depth += 1;
        let node = parse(self);
        self.depth -= 1;
        node
    }

    fn chain(
        &mut self,
        word: &str,
        join: fn(Vec<Node>) -> Node,
        operand: fn(&mut Self) -> Parsed<Node>,
    ) -> Parsed<Node> {
        let mut operands = vec![operand(self)?];
        while self.take_word(word) {
            operands.push(operand(self)?);
        }
        Ok(if operands.len() == 1 { operands.remove(0) } else { join(operands) })
    }

    fn negation(&mut self) -> Parsed<Node> {
        let is_negated = self.take_word("not");
        let mut node = self.sum()?;
        if let Some(comparison) = self.take_any(Comparison::MARKS) {
            node = Node::Compare(node.into(), comparison, self.sum()?.into());
        }
        Ok(if is_negated { Node::Not(node.into()) } else { node })
    }

    fn sum(&mut self) -> Parsed<Node> {
        self.math(Arithmetic::SUMS, |parser| parser.math(Arithmetic::PRODUCTS, Self::signed))
    }

    fn math(
        &mut self,
        marks: &[(&'static str, Arithmetic)],
        operand: fn(&mut Self) -> Parsed<Node>,
    ) -> Parsed<Node> {
        let first = operand(self)?;
        let mut rest = Vec::new();
        while let Some(operator) = self.take_any(marks) {
            rest.push((operator, operand(self)?));
        }
        Ok(if rest.is_empty() { first } else { Node::Math(first.into(), rest) })
    }

    fn signed(&mut self) -> Parsed<Node> {
        match self.take_any(Arithmetic::SUMS) {
            Some(Arithmetic::Subtract) => Ok(Node::Negate(self.primary()?.into())),
            _ => self.primary(),
        }
    }

    fn primary(&mut self) -> Parsed<Node> {
        self.position += 1;
        let literal = match self.tokens[self.position - 1].1.clone() {
            Token::Int(number) => Value::Int(number),
            Token::Double(number) => Value::Double(number),
            Token::Str(text) => text.into(),
            Token::Bytes(bytes) => Value::Bytes(bytes.into()),
            Token::Word("nil") => Value::Nil,
            Token::Word(flag @ ("true" | "false")) => Value::Bool(flag == "true"),
            Token::Word(word) if !matches!(word, "not" | "and" | "or") => return self.named(word),
            Token::Mark("[") => return self.separated("]", Self::expression).map(Node::List),
            Token::Mark("{") => return self.map(),
            Token::Mark("(") => return self.group(),
            _ => {
                self.position -= 1;
                return Err(self.expected("a value"));
            }
        };
        Ok(Node::Literal(literal))
    }

    /// What follows `(`: a lambda, or an expression in brackets.
    fn group(&mut self) -> Parsed<Node> {
        let is_parameter =
            |ahead: &usize| matches!(self.peek(*ahead), Token::Word(_) | Token::Mark(","));
        let close = (0..).take_while(is_parameter).count();
        if (self.peek(close), self.peek(close + 1)) == (&Token::Mark(")"), &Token::Mark("=>")) {
            let parameters = self.separated(")", Self::name)?;
            self.require("=>")?;
            return Ok(Node::Lambda(parameters, self.expression()?.into()));
        }
        let node = self.expression()?;
        self.require(")")?;
        Ok(node)
    }

    fn map(&mut self) -> Parsed<Node> {
        let mut pairs = Vec::new();
        while !self.take("}") {
            let key = self.nested(Self::primary)?;
            self.require(":")?;
            pairs.push((key, self.expression()?));
            self.take(",");
        }
        Ok(Node::Map(pairs))
    }

    fn name(&mut self) -> Parsed<String> {
        let Token::Word(name) = *self.peek(0) else { return Err(self.expected("a name")) };
        self.position += 1;
        Ok(name.to_owned())
    }

    fn named(&mut self, first: &str) -> Parsed<Node> {
        if *self.peek(0) == Token::Mark("(") {
            return Ok(Node::Call(self.call(first)?, self.keys()?));
        }
        if first.starts_with(|letter: char| letter.is_ascii_uppercase()) {
            return Ok(Node::Symbol(first.to_owned()));
        }
        let mut names = vec![first.to_owned()];
        while self.take(".") {
            names.push(self.name()?);
        }
        Ok(Node::Path(names, self.keys()?))
    }

    fn keys(&mut self) -> Parsed<Vec<Node>> {
        let mut keys = Vec::new();
        while self.take("[") {
            keys.push(self.expression()?);
            self.require("]")?;
        }
        Ok(keys)
    }

    fn call(&mut self, name: &str) -> Parsed<Call> {
        self.require("(")?;
        let arguments = self.separated(")", |parser| {
            let name = (*parser.peek(1) == Token::Mark("=")).then(|| parser.name()).transpose()?;
            parser.position += usize::from(name.is_some());
            Ok((name, parser.expression()?))
        })?;
        Ok(Call { name: name.to_owned(), arguments })
    }
}

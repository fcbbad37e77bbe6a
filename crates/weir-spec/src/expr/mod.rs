//! The expression language inside `${{ }}`, and the values that contain such expressions.
//!
//! Invariant: a tree is in normal form as soon as it is built, so equivalent spellings produce equal trees and print
//! identically. The `constructors` module maintains this invariant.

mod argv;
mod constructors;
mod eval;
mod functions;
pub mod handlebars;
mod interpolation;
mod parse;
mod print;
mod walk;

pub use argv::{ArgvElement, for_each_argument};
pub use eval::{EvalError, EvalScope, evaluate_expr};
pub use interpolation::parse_interpolation;
pub use parse::{ParseError, ParseErrorKind, ParseHelp, parse_expr};

use crate::{Text, Value};

/// Starts a path that stands for a directory on another machine. `resolvePath` keeps each `..` that leaves such a
/// directory, because only that machine knows its parent.
pub const VIRTUAL_DIRECTORY_PREFIX: &str = "/weir-virtual-";

/// A byte range in the source. Equality of [`Expr`] and [`Identifier`] ignores spans.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    pub fn extend_to(self, other: Span) -> Self {
        Self { start: self.start, end: other.end }
    }

    pub fn to_range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

/// A name in the source, such as an object key or a step id.
#[derive(Clone, Debug)]
pub struct Identifier {
    pub text: Text,
    pub span: Span,
}

impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        self.kind == other.kind
    }
}

impl PartialEq for Identifier {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExprKind {
    /// Null, a boolean, a number or a string.
    Literal(Value),
    List(Vec<Expr>),
    /// Sorted by key.
    Object(Vec<(Identifier, Expr)>),
    /// A string with embedded expressions.
    Interpolation(Vec<Expr>),
    Root(RootVariable),
    Step(StepRef),
    Secret(Text),
    /// A lambda's parameter.
    Param(Text),
    Field(Box<Expr>, Identifier),
    Index(Box<Expr>, Box<Expr>),
    Not(Box<Expr>),
    Negate(Box<Expr>),
    Binary(BinaryOperator, Box<Expr>, Box<Expr>),
    /// Two or more operands of one associative operator.
    Chain(LogicalOperator, Vec<Expr>),
    Ternary(Box<[Expr; 3]>),
    Call(Function, Vec<Expr>),
    /// `x => body`. `(x, i) => body` is two nested lambdas, and the inner parameter is the element's index.
    Lambda(Text, Box<Expr>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct StepRef {
    pub id: Identifier,
    pub property: StepProperty,
    pub iteration: IterationSelector,
    /// The step's index in its flow. It is 0 until `id` is resolved.
    pub step_index: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum StepProperty {
    Output,
    Status,
    Error,
    Errors,
}

/// The loop iteration that a reference selects. A FlowSpec contains only `Current`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub enum IterationSelector {
    #[strum(serialize = "steps")]
    Current,
    #[strum(serialize = "previous")]
    Previous,
    #[strum(serialize = "rounds")]
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum RootVariable {
    Inputs,
    Item,
    Index,
    Round,
    Run,
    Flow,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogicalOperator {
    Coalesce,
    Or,
    And,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOperator {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// A built-in function. The variant names are printed in FlowSpecs, and so are hashed.
///
/// A variant's doc comment is its description in the manual, and its `message` is its parameter list.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr, strum::VariantNames, strum::EnumMessage,
)]
#[strum(serialize_all = "camelCase")]
pub enum Function {
    /// Equivalent to `x ?? fallback`.
    #[strum(message = "x, fallback")]
    Default,
    /// The number of characters, elements or fields in `x`.
    #[strum(message = "x")]
    Length,
    /// Whether `value` is a substring of a string, an element of a list, or a key of an object.
    #[strum(message = "x, value")]
    Contains,
    /// Whether `string` starts with `prefix`.
    #[strum(message = "string, prefix")]
    StartsWith,
    /// Whether `string` ends with `suffix`.
    #[strum(message = "string, suffix")]
    EndsWith,
    /// Whether the regular expression `pattern` matches anywhere in `string`. There is no lookaround or backreference.
    #[strum(message = "string, pattern")]
    Matches,
    /// The elements of `list` joined into a string. `separator` defaults to a comma.
    #[strum(message = "list, separator")]
    Join,
    /// The substrings between occurrences of `separator`.
    #[strum(message = "string, separator")]
    Split,
    /// The lines of `string`, terminated by LF or CRLF.
    #[strum(message = "string")]
    Lines,
    /// `string` without leading or trailing whitespace.
    #[strum(message = "string")]
    Trim,
    /// `string` in lowercase.
    #[strum(message = "string")]
    Lower,
    /// `string` in uppercase.
    #[strum(message = "string")]
    Upper,
    /// `string` with every occurrence of `old` replaced by `new`.
    #[strum(message = "string, old, new")]
    Replace,
    /// A substring or sublist of `x`. `end` is optional, and a negative index counts from the end.
    #[strum(message = "x, start, end")]
    Slice,
    /// The keys of `object`, sorted.
    #[strum(message = "object")]
    Keys,
    /// The values of `object`, in key order.
    #[strum(message = "object")]
    Values,
    /// The integers from `start` (inclusive) to `end` (exclusive). `range(n)` starts at 0.
    #[strum(message = "start, end")]
    Range,
    /// The sum of the numbers in `list`.
    #[strum(message = "list")]
    Sum,
    /// The minimum of `list`, or of several numbers. An empty list needs a fallback.
    #[strum(message = "list")]
    Min,
    /// The maximum of `list`, or of several numbers. An empty list needs a fallback.
    #[strum(message = "list")]
    Max,
    /// `number` rounded down.
    #[strum(message = "number")]
    Floor,
    /// `number` rounded to `digits` decimal digits (0 by default). Ties round away from zero.
    #[strum(message = "number, digits")]
    Round,
    /// The numbers or strings of `list`, in ascending order.
    #[strum(message = "list")]
    Sort,
    /// `list` without duplicates.
    #[strum(message = "list")]
    Unique,
    /// `list` with one level of nesting removed.
    #[strum(message = "list")]
    Flatten,
    /// `list` without nulls.
    #[strum(message = "list")]
    Compact,
    /// `x` serialized as JSON.
    #[strum(serialize = "toJSON", message = "x")]
    ToJson,
    /// `string` parsed as JSON. The result is untyped, and is checked where it is used.
    #[strum(serialize = "fromJSON", message = "string")]
    FromJson,
    /// `x` converted to a string.
    #[strum(message = "x")]
    String,
    /// `string` parsed as a number.
    #[strum(message = "string")]
    Number,
    /// `x` percent-encoded as a URL component.
    #[strum(message = "x")]
    Urlencode,
    /// `path` as an absolute path, resolved against `base`, which defaults to `run.cwd`.
    #[strum(message = "path, base")]
    ResolvePath,
    /// The function's result for each element. `(x, i) => …` also receives the index, as in `filter`, `any` and `all`.
    #[strum(message = "list, x => …")]
    Map,
    /// The elements for which the predicate is true.
    #[strum(message = "list, x => …")]
    Filter,
    /// Whether the predicate is true for at least one element.
    #[strum(message = "list, x => …")]
    Any,
    /// Whether the predicate is true for every element.
    #[strum(message = "list, x => …")]
    All,
    /// The contents of a file in the flow's directory, read at compile time.
    #[strum(message = "'path'")]
    File,
    /// The Handlebars `template` rendered with `data`, without escaping.
    #[strum(message = "template, data")]
    Render,
    /// Fails the step with `message`.
    #[strum(message = "message")]
    Fail,
    /// Fails if its argument could be parsed as a command-line option. Source code cannot call it.
    #[strum(serialize = "<operand>")]
    Operand,
}

impl LogicalOperator {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Coalesce => "??",
            Self::Or => "||",
            Self::And => "&&",
        }
    }

    fn precedence(self) -> u8 {
        self as u8 + 1
    }
}

impl BinaryOperator {
    pub fn symbol(self) -> &'static str {
        ["==", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/", "%"][self as usize]
    }

    fn precedence(self) -> u8 {
        [4, 4, 5, 5, 5, 5, 6, 6, 7, 7, 7][self as usize]
    }
}

impl Function {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Returns the minimum and maximum argument counts, and the parameter list for error messages.
    pub fn signature(self) -> (usize, usize, &'static str) {
        match self {
            Self::Default => (2, usize::MAX, "value, fallback"),
            Self::Length | Self::ToJson | Self::String | Self::Operand => (1, 1, "value"),
            Self::Contains => (2, 2, "string or list or object, value"),
            Self::StartsWith => (2, 2, "string, prefix"),
            Self::EndsWith => (2, 2, "string, suffix"),
            Self::Matches => (2, 2, "string, pattern"),
            Self::Join => (1, 2, "list, separator"),
            Self::Split => (2, 2, "string, separator"),
            Self::Lines | Self::Trim | Self::Lower | Self::Upper | Self::FromJson | Self::Number | Self::Urlencode => {
                (1, 1, "string")
            }
            Self::Replace => (3, 3, "string, old, new"),
            Self::Slice => (2, 3, "string or list, start, end"),
            Self::Keys | Self::Values => (1, 1, "object"),
            Self::Range => (1, 2, "count"),
            Self::Sum | Self::Sort | Self::Unique | Self::Flatten | Self::Compact => (1, 1, "list"),
            Self::Min | Self::Max => (1, usize::MAX, "list or numbers"),
            Self::Floor => (1, 1, "number"),
            Self::Round => (1, 2, "number, digits"),
            Self::ResolvePath => (1, 2, "path, base"),
            Self::Map | Self::Filter | Self::Any | Self::All => (2, 2, "list, x => …"),
            Self::File => (1, 1, "'path'"),
            Self::Render => (2, 2, "template, data"),
            Self::Fail => (1, 1, "message"),
        }
    }

    fn takes_lambda(self) -> bool {
        matches!(self, Self::Map | Self::Filter | Self::Any | Self::All)
    }
}

//! Evaluates expressions. There is no implicit type conversion, and operands are evaluated only when needed.

use std::cmp::Ordering;

use super::{BinaryOperator, Expr, ExprKind, LogicalOperator, RootVariable, StepRef};
use crate::{
    Failure, FailureCode, Object, Text, Value, limits,
    value::{Blob, Number},
};

/// Provides the variables, step results and blobs that an expression reads.
pub trait EvalScope {
    fn resolve_root(&self, root: RootVariable) -> Result<Value, EvalError>;
    /// Returns `None` if the output of `step` is absent.
    fn resolve_step(&self, step: &StepRef) -> Option<Value>;
    fn load_blob(&self, blob: &Blob) -> Result<Value, EvalError>;
    /// Whether the memory of `fromJSON` and `render` is limited. It is not in a run of journal format 1.
    fn limits_json_memory(&self) -> bool {
        true
    }
    /// Whether a lookup in the `headers` of an HTTP response ignores case.
    fn ignores_header_case(&self) -> bool {
        true
    }
    /// Whether parsing keeps key order and every digit, and integer arithmetic is exact. It is false in a run of journal
    /// format 1.
    fn has_exact_values(&self) -> bool {
        true
    }
}

/// Why an expression did not evaluate to a value.
#[derive(Clone, Debug, PartialEq)]
pub enum EvalError {
    /// The referenced step has no output. `??` catches this error; otherwise the evaluating step is skipped.
    StepOutputAbsent(Text),
    /// A field or element does not exist. `??` catches this error; otherwise the evaluating step fails.
    ValueMissing(String),
    Failed(Box<Failure>),
    /// The expression needs a blob, and the scope cannot load blobs.
    BlobNotLoaded,
}

pub(super) type EvalResult<T = Value> = Result<T, EvalError>;

pub(super) fn build_eval_error(code: FailureCode, message: impl Into<String>) -> EvalError {
    EvalError::Failed(Box::new(Failure::new(code, message)))
}

pub(super) fn build_type_error(expected: &str, actual: &Value, expr: &Expr) -> EvalError {
    build_eval_error(
        FailureCode::TypeMismatch,
        format!("`{expr}` must be {expected}, but it is {}", actual.describe_type()),
    )
}

/// Evaluates `expr` in `scope`. Blobs that `expr` only forwards remain unloaded in the result.
pub fn evaluate_expr(expr: &Expr, scope: &dyn EvalScope) -> EvalResult {
    Evaluator { scope, params: Vec::new(), cost_bytes: 0 }.eval_expr(expr)
}

/// The cost charged for one node or list element.
pub(super) const NODE_COST_BYTES: usize = 32;

pub(super) struct Evaluator<'a> {
    pub(super) scope: &'a dyn EvalScope,
    params: Vec<(&'a str, Value)>,
    cost_bytes: usize,
}

impl<'a> Evaluator<'a> {
    /// Adds `bytes` to the cost. Called before allocating or scanning, so that an expensive expression fails early.
    pub(super) fn charge_cost(&mut self, bytes: usize) -> EvalResult<()> {
        self.cost_bytes = self.cost_bytes.saturating_add(bytes);
        if self.cost_bytes > limits::MAX_EVALUATION_BYTES {
            let message = format!(
                "the expression allocates or scans more than {} MiB; compute it in a script",
                limits::MAX_EVALUATION_BYTES >> 20
            );
            return Err(build_eval_error(FailureCode::LimitExceeded, message));
        }
        Ok(())
    }

    pub(super) fn load_if_blob(&self, value: Value) -> EvalResult {
        if let Value::Blob(blob) = &value { self.scope.load_blob(blob) } else { Ok(value) }
    }

    /// Evaluates `expr`, and loads the result if it is a blob. Nested blobs remain unloaded.
    pub(super) fn eval_shallow(&mut self, expr: &'a Expr) -> EvalResult {
        let value = self.eval_expr(expr)?;
        self.load_if_blob(value)
    }

    /// Evaluates `expr`, and recursively loads every blob in the result.
    pub(super) fn eval_deep(&mut self, expr: &'a Expr) -> EvalResult {
        let value = self.eval_expr(expr)?;
        let (size_bytes, _) = value.measure_size().map_err(|error| {
            build_eval_error(FailureCode::LimitExceeded, format!("`{expr}` exceeds a size limit: {error}"))
        })?;
        self.charge_cost(size_bytes)?;
        value.resolve_blobs_with(&mut |blob| self.scope.load_blob(blob))
    }

    pub(super) fn eval_boolean(&mut self, expr: &'a Expr) -> EvalResult<bool> {
        let value = self.eval_expr(expr)?;
        value.as_bool().ok_or_else(|| build_type_error("a boolean", &value, expr))
    }

    pub(super) fn eval_number(&mut self, expr: &'a Expr) -> EvalResult<f64> {
        to_arithmetic_operand(&self.eval_expr(expr)?, expr)
    }

    pub(super) fn to_interpolated_string(&self, value: Value, expr: &Expr) -> EvalResult<Text> {
        let value = self.load_if_blob(value)?;
        value.to_text().ok_or_else(|| build_type_error("a string, a number or a boolean", &value, expr))
    }

    pub(super) fn apply_lambda(&mut self, lambda: &'a Expr, argument: &Value, index: usize) -> EvalResult {
        let ExprKind::Lambda(param, body) = &lambda.kind else {
            return Err(build_type_error("a function", argument, lambda));
        };
        self.params.push((param, argument.clone()));
        let result = if let ExprKind::Lambda(..) = body.kind {
            self.apply_lambda(body, &index.into(), index)
        } else {
            self.eval_expr(body)
        };
        self.params.pop();
        // A `??` outside the lambda applies to the entire list, and must not hide an error in one element.
        result.map_err(|error| match error {
            EvalError::ValueMissing(message) => build_eval_error(FailureCode::Evaluation, message),
            other => other,
        })
    }

    pub(super) fn eval_expr(&mut self, expr: &'a Expr) -> EvalResult {
        self.charge_cost(NODE_COST_BYTES)?;
        match &expr.kind {
            ExprKind::Literal(value) => Ok(value.clone()),
            ExprKind::List(items) => {
                items.iter().map(|item| self.eval_expr(item)).collect::<EvalResult<Vec<_>>>().map(Value::from)
            }
            ExprKind::Object(fields) => {
                let mut values = Vec::with_capacity(fields.len());
                for (key, value) in fields {
                    values.push((key.text.clone(), self.eval_expr(value)?));
                }
                Ok(Object::from_sorted(values).into())
            }
            ExprKind::Interpolation(parts) => {
                let mut text = String::new();
                for part in parts {
                    let value = self.eval_expr(part)?;
                    let segment = self.to_interpolated_string(value, part)?;
                    self.charge_cost(segment.len())?;
                    text.push_str(&segment);
                }
                Ok(text.into())
            }
            ExprKind::Root(root) => self.scope.resolve_root(*root),
            ExprKind::Step(step) => {
                self.scope.resolve_step(step).ok_or_else(|| EvalError::StepOutputAbsent(step.id.text.clone()))
            }
            ExprKind::Secret(name) => Ok(Value::Secret(name.clone())),
            ExprKind::Param(name) => Ok(self
                .params
                .iter()
                .rfind(|(param, _)| *param == &**name)
                .map(|(_, value)| value.clone())
                .unwrap_or_default()),
            ExprKind::Field(subject, name) => {
                let value = self.eval_shallow(subject)?;
                self.get_field(&value, &name.text, subject)
            }
            ExprKind::Index(subject, index) => self.eval_index(subject, index),
            ExprKind::Not(operand) => Ok((!self.eval_boolean(operand)?).into()),
            ExprKind::Negate(operand) => require_finite(-self.eval_number(operand)?, expr),
            ExprKind::Binary(operator, left, right) => self.eval_binary(*operator, left, right, expr),
            ExprKind::Chain(LogicalOperator::Coalesce, operands) => {
                let mut result = Ok(Value::Null);
                for operand in operands {
                    result = self.eval_expr(operand);
                    if !matches!(
                        result,
                        Ok(Value::Null) | Err(EvalError::StepOutputAbsent(_) | EvalError::ValueMissing(_))
                    ) {
                        break;
                    }
                }
                result
            }
            ExprKind::Chain(operator, operands) => {
                let short_circuit_value = *operator == LogicalOperator::Or;
                for operand in operands {
                    if self.eval_boolean(operand)? == short_circuit_value {
                        return Ok(short_circuit_value.into());
                    }
                }
                Ok((!short_circuit_value).into())
            }
            ExprKind::Ternary(operands) => {
                let branch_index = if self.eval_boolean(&operands[0])? { 1 } else { 2 };
                self.eval_expr(&operands[branch_index])
            }
            ExprKind::Call(function, arguments) => self.eval_call(*function, arguments, expr),
            ExprKind::Lambda(..) => Err(build_eval_error(FailureCode::Evaluation, "a function is not a value")),
        }
    }

    fn get_field(&mut self, value: &Value, key: &str, subject: &'a Expr) -> EvalResult {
        match value {
            Value::Object(object) => Ok(self.find_field(object, key, subject)?.unwrap_or_default()),
            Value::Null => Err(EvalError::ValueMissing(format!("`{subject}` is null, so it has no `{key}`"))),
            other => Err(build_type_error("an object", other, subject)),
        }
    }

    /// Looks up `key` in `object`, which is the value of `subject`. An HTTP response has lowercase header names.
    pub(super) fn find_field(&mut self, object: &Object, key: &str, subject: &'a Expr) -> EvalResult<Option<Value>> {
        let value = object.get(key);
        if value.is_none()
            && let ExprKind::Field(response, name) = &subject.kind
            && &*name.text == "headers"
            && self.scope.ignores_header_case()
            && let Some(header) = object.get(&key.to_ascii_lowercase())
        {
            // Values have no nominal type, so a response is recognized by its fields.
            let response = self.eval_shallow(response)?;
            return Ok(["status", "text"].iter().all(|field| response.get(field).is_some()).then(|| header.clone()));
        }
        Ok(value.cloned())
    }

    fn eval_index(&mut self, subject: &'a Expr, index: &'a Expr) -> EvalResult {
        match (self.eval_shallow(subject)?, self.eval_shallow(index)?) {
            (value, Value::Text(key)) => self.get_field(&value, &key, subject),
            (Value::List(items), index_value) => {
                let signed_index =
                    index_value.as_i64().ok_or_else(|| build_type_error("an integer", &index_value, index))?;
                let offset = if signed_index < 0 { signed_index + items.len() as i64 } else { signed_index };
                usize::try_from(offset).ok().and_then(|offset| items.get(offset)).cloned().ok_or_else(|| {
                    EvalError::ValueMissing(format!(
                        "index {signed_index} is out of bounds for `{subject}`, which has length {}",
                        items.len()
                    ))
                })
            }
            (Value::Null, _) => Err(EvalError::ValueMissing(format!("`{subject}` is null, so it has no elements"))),
            (other, _) => Err(build_type_error("a list", &other, subject)),
        }
    }

    fn eval_binary(&mut self, operator: BinaryOperator, left: &'a Expr, right: &'a Expr, expr: &Expr) -> EvalResult {
        use BinaryOperator::*;
        if let Equal | NotEqual = operator {
            // Comparing a blob with null is common, and does not require loading the blob.
            let is_equal = if [left, right].iter().any(|operand| operand.as_literal() == Some(&Value::Null)) {
                self.eval_expr(left)? == self.eval_expr(right)?
            } else {
                self.eval_deep(left)? == self.eval_deep(right)?
            };
            return Ok((is_equal == (operator == Equal)).into());
        }
        let a = self.eval_shallow(left)?;
        let b = self.eval_shallow(right)?;
        match (operator, &a, &b) {
            (Less, ..) => Ok(compare_values(&a, &b, expr)?.is_lt().into()),
            (LessOrEqual, ..) => Ok(compare_values(&a, &b, expr)?.is_le().into()),
            (Greater, ..) => Ok(compare_values(&a, &b, expr)?.is_gt().into()),
            (GreaterOrEqual, ..) => Ok(compare_values(&a, &b, expr)?.is_ge().into()),
            (Add, Value::Text(a), Value::Text(b)) => {
                self.charge_cost(a.len() + b.len()).map(|()| [&**a, b].concat().into())
            }
            (Add, Value::List(a), Value::List(b)) => {
                self.charge_cost((a.len() + b.len()) * NODE_COST_BYTES).map(|()| [&**a, b].concat().into())
            }
            (Add, Value::Text(_) | Value::List(_), _) => Err(build_type_error(a.describe_type(), &b, right)),
            _ => {
                let integers = a.as_i64().zip(b.as_i64()).filter(|_| self.scope.has_exact_values());
                let a = to_arithmetic_operand(&a, left)?;
                let b = to_arithmetic_operand(&b, right)?;
                // Both operands are within 2^53, so only these operators can round an integer, and `i128` cannot overflow.
                match (operator, integers.map(|(a, b)| (i128::from(a), i128::from(b)))) {
                    (Add, Some((a, b))) => return Ok(Number::from_i128(a + b).into()),
                    (Subtract, Some((a, b))) => return Ok(Number::from_i128(a - b).into()),
                    (Multiply, Some((a, b))) => return Ok(Number::from_i128(a * b).into()),
                    _ => {}
                }
                let result = match operator {
                    Divide | Remainder if b == 0.0 => {
                        return Err(build_eval_error(FailureCode::Evaluation, format!("`{expr}` divides by zero")));
                    }
                    Divide => a / b,
                    Remainder => a % b,
                    Multiply => a * b,
                    Subtract => a - b,
                    _ => a + b,
                };
                require_finite(result, expr)
            }
        }
    }
}

pub(super) fn to_arithmetic_operand(value: &Value, expr: &Expr) -> EvalResult<f64> {
    if value.is_inexact_integer() {
        return Err(build_eval_error(
            FailureCode::Evaluation,
            format!(
                "`{expr}` is {:.60}, which is beyond 2^53, so arithmetic would round it; compute it in a script, or with a `BigInt` of its `string()` in `js`",
                value.to_string()
            ),
        ));
    }
    value.as_number().and_then(|number| number.as_f64()).ok_or_else(|| build_type_error("a number", value, expr))
}

pub(super) fn require_finite(number: f64, expr: &Expr) -> EvalResult {
    Value::number(number)
        .ok_or_else(|| build_eval_error(FailureCode::Evaluation, format!("`{expr}` is too large for a number")))
}

/// Compares two numbers or two strings. Any other pair is a type mismatch.
pub(super) fn compare_values(a: &Value, b: &Value, expr: &Expr) -> EvalResult<Ordering> {
    let order = match (a, b) {
        (Value::Text(a), Value::Text(b)) => Some(a.cmp(b)),
        (Value::Number(a), Value::Number(b)) => Some(a.compare_to(b)),
        _ => None,
    };
    order.ok_or_else(|| {
        build_eval_error(
            FailureCode::TypeMismatch,
            format!("`{expr}` cannot compare {} with {}", a.describe_type(), b.describe_type()),
        )
    })
}

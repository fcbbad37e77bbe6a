//! The built-in functions of the expression language.

use std::{
    cell::RefCell,
    cmp::Ordering,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use foldhash::{HashMap, HashSet};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;

use super::{
    Expr, Function, RootVariable, VIRTUAL_DIRECTORY_PREFIX,
    eval::{
        EvalError, EvalResult, Evaluator, NODE_COST_BYTES, build_eval_error, build_type_error, compare_values,
        require_finite, to_arithmetic_operand,
    },
    handlebars,
};
use crate::{
    FailureCode, Object, Text, Value,
    value::{self, count_json_nodes},
};

/// All characters except the unreserved characters of RFC 3986.
const URL_COMPONENT_ENCODE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

const MAX_CACHED_PATTERNS: usize = 64;

thread_local! {
    static REGEX_CACHE: RefCell<HashMap<Text, Regex>> = RefCell::default();
}

fn build_function_error(message: String) -> EvalError {
    build_eval_error(FailureCode::Evaluation, message)
}

impl<'a> Evaluator<'a> {
    fn eval_string(&mut self, expr: &'a Expr) -> EvalResult<Text> {
        match self.eval_shallow(expr)? {
            Value::Text(text) => self.charge_cost(text.len()).map(|()| text),
            other => Err(build_type_error("a string", &other, expr)),
        }
    }

    fn eval_list(&mut self, expr: &'a Expr) -> EvalResult<Arc<[Value]>> {
        match self.eval_shallow(expr)? {
            Value::List(items) => self.charge_cost(items.len() * NODE_COST_BYTES).map(|()| items),
            other => Err(build_type_error("a list", &other, expr)),
        }
    }

    fn eval_list_deep(&mut self, expr: &'a Expr) -> EvalResult<Arc<[Value]>> {
        match self.eval_deep(expr)? {
            Value::List(items) => Ok(items),
            other => Err(build_type_error("a list", &other, expr)),
        }
    }

    fn eval_object(&mut self, expr: &'a Expr) -> EvalResult<Object> {
        match self.eval_shallow(expr)? {
            Value::Object(object) => self.charge_cost(object.len() * NODE_COST_BYTES).map(|()| object),
            other => Err(build_type_error("an object", &other, expr)),
        }
    }

    fn eval_integer(&mut self, expr: &'a Expr) -> EvalResult<i64> {
        let value = self.eval_expr(expr)?;
        match value {
            Value::Number(_) => value
                .as_i64()
                .ok_or_else(|| build_function_error(format!("`{expr}` must be an integer, but it is {value}"))),
            _ => Err(build_type_error("a number", &value, expr)),
        }
    }

    fn collect_strings<'t>(&mut self, substrings: impl Iterator<Item = &'t str>) -> EvalResult {
        substrings
            .map(|substring| self.charge_cost(2 * NODE_COST_BYTES).map(|()| substring.into()))
            .collect::<EvalResult<Vec<_>>>()
            .map(Value::from)
    }

    /// Evaluates a call of `function`. The parser has validated the number of `arguments`.
    pub(super) fn eval_call(&mut self, function: Function, arguments: &'a [Expr], call: &Expr) -> EvalResult {
        use Function::*;
        let subject = &arguments[0];
        Ok(match function {
            Length => match self.eval_shallow(subject)? {
                Value::Text(text) => text.chars().count().into(),
                Value::List(items) => items.len().into(),
                Value::Object(object) => object.len().into(),
                other => return Err(build_type_error("a string, a list or an object", &other, subject)),
            },
            Contains => match self.eval_deep(subject)? {
                Value::Text(text) => text.contains(&*self.eval_string(&arguments[1])?).into(),
                Value::List(items) => items.contains(&self.eval_deep(&arguments[1])?).into(),
                Value::Object(object) => {
                    let key = self.eval_string(&arguments[1])?;
                    self.find_field(&object, &key, subject)?.is_some().into()
                }
                other => return Err(build_type_error("a string, a list or an object", &other, subject)),
            },
            StartsWith => self.eval_string(subject)?.starts_with(&*self.eval_string(&arguments[1])?).into(),
            EndsWith => self.eval_string(subject)?.ends_with(&*self.eval_string(&arguments[1])?).into(),
            Matches => matches_pattern(&self.eval_string(subject)?, self.eval_string(&arguments[1])?)?.into(),
            Join => self.eval_join(subject, arguments.get(1))?,
            Split => match (self.eval_string(subject)?, self.eval_string(&arguments[1])?) {
                (text, separator) if separator.is_empty() => self.collect_strings(text.split_inclusive(|_| true))?,
                (text, separator) => self.collect_strings(text.split(&*separator))?,
            },
            Lines => {
                let text = self.eval_string(subject)?;
                self.collect_strings(text.lines())?
            }
            Trim => self.eval_string(subject)?.trim().into(),
            Lower => self.eval_string(subject)?.to_lowercase().into(),
            Upper => self.eval_string(subject)?.to_uppercase().into(),
            Replace => {
                let text = self.eval_string(subject)?;
                let old = self.eval_string(&arguments[1])?;
                let new = self.eval_string(&arguments[2])?;
                self.charge_cost(text.matches(&*old).count().saturating_mul(new.len()))?;
                text.replace(&*old, &new).into()
            }
            Slice => self.eval_slice(subject, &arguments[1], arguments.get(2))?,
            Keys => Value::list(self.eval_object(subject)?.iter_sorted().map(|(key, _)| key.clone().into())),
            Values => Value::list(self.eval_object(subject)?.iter_sorted().map(|(_, value)| value.clone())),
            Range => {
                let first = self.eval_integer(subject)?;
                let range = if let Some(end) = arguments.get(1) { first..self.eval_integer(end)? } else { 0..first };
                self.charge_cost(
                    (range.end.saturating_sub(range.start).max(0) as usize).saturating_mul(NODE_COST_BYTES),
                )?;
                Value::list(range.map(Value::from))
            }
            Sum => self.eval_sum(subject, call)?,
            Min => self.eval_min_max(Ordering::Less, arguments, call)?,
            Max => self.eval_min_max(Ordering::Greater, arguments, call)?,
            Floor => {
                let operand = self.eval_expr(subject)?;
                let floor = to_arithmetic_operand(&operand, subject)?.floor();
                // A long number just below an integer is rounded up to it by the conversion to a double.
                let is_too_high = compare_values(&require_finite(floor, call)?, &operand, call)?.is_gt();
                require_finite(if is_too_high { floor - 1.0 } else { floor }, call)?
            }
            Round => {
                let number = self.eval_number(subject)?;
                let digits = arguments.get(1).map(|digits| self.eval_number(digits)).transpose()?.unwrap_or(0.0);
                let scale = 10f64.powf(digits.trunc());
                // If scaling overflows, `number` has no digits at that precision and is returned unchanged.
                let rounded = (number * scale).round() / scale;
                require_finite(if rounded.is_finite() { rounded } else { number }, call)?
            }
            Sort => {
                let mut items = self.eval_list_deep(subject)?.to_vec();
                for item in &items {
                    compare_values(&items[0], item, call)?;
                }
                items.sort_by(|a, b| compare_values(a, b, call).unwrap_or(Ordering::Equal));
                items.into()
            }
            Unique => {
                let items = self.eval_list_deep(subject)?;
                let mut seen = HashSet::default();
                Value::list(items.iter().filter(|item| seen.insert(*item)).cloned())
            }
            Flatten => {
                let mut flattened = Vec::new();
                for item in self.eval_list(subject)?.iter() {
                    match self.load_if_blob(item.clone())? {
                        Value::List(items) => {
                            self.charge_cost(items.len() * NODE_COST_BYTES)?;
                            flattened.extend_from_slice(&items);
                        }
                        _ => flattened.push(item.clone()),
                    }
                }
                flattened.into()
            }
            Compact => Value::list(self.eval_list(subject)?.iter().filter(|item| !item.is_null()).cloned()),
            ToJson => self.eval_deep(subject)?.to_string().into(),
            FromJson => {
                let text = self.eval_string(subject)?;
                if self.scope.limits_json_memory() {
                    self.charge_cost(count_json_nodes(&text) * NODE_COST_BYTES)?;
                }
                let parsed = if self.scope.has_exact_values() {
                    Value::parse_without_limit(&text)
                } else {
                    Value::parse_sorted(&text)
                };
                parsed.map_err(|error| build_function_error(format!("`{subject}` is not JSON: {error}")))?
            }
            String => {
                let value = self.eval_expr(subject)?;
                self.to_interpolated_string(value, subject)?.into()
            }
            Number => match self.eval_shallow(subject)? {
                Value::Text(text) => parse_number(text.trim(), self.scope.has_exact_values())
                    .ok_or_else(|| build_function_error(format!("`{subject}` is not a number: {text:.40?}")))?,
                number @ Value::Number(_) => number,
                other => return Err(build_type_error("a string or a number", &other, subject)),
            },
            Urlencode => {
                let value = self.eval_expr(subject)?;
                let text = self.to_interpolated_string(value, subject)?;
                self.charge_cost(3 * text.len())?;
                utf8_percent_encode(&text, URL_COMPONENT_ENCODE_SET).to_string().into()
            }
            ResolvePath => {
                let mut path = PathBuf::from(
                    self.scope.resolve_root(RootVariable::Run)?.get("cwd").and_then(Value::as_str).unwrap_or("/"),
                );
                for argument in arguments.iter().rev() {
                    path.push(&*self.eval_string(argument)?);
                }
                normalize_path(&path).to_string_lossy().as_ref().into()
            }
            Map => {
                let items = self.eval_list(subject)?;
                let mapped =
                    items.iter().enumerate().map(|(index, item)| self.apply_lambda(&arguments[1], item, index));
                mapped.collect::<EvalResult<Vec<_>>>()?.into()
            }
            Filter | Any | All => self.eval_filter_any_all(function, subject, &arguments[1])?,
            Render => {
                let template = self.eval_string(subject)?;
                let data = self.eval_deep(&arguments[1])?;
                if self.scope.limits_json_memory()
                    && let Err(error) = data.check_json_copy_size()
                {
                    let message = format!("the template's data is too large: {error}; render it in a script");
                    return Err(build_eval_error(FailureCode::LimitExceeded, message));
                }
                handlebars::render_template(&template, &data)
                    .map_err(|reason| build_function_error(format!("the template cannot be rendered: {reason}")))?
                    .into()
            }
            Fail => return Err(build_function_error(self.eval_string(subject)?.to_string())),
            Operand => self.eval_command_operand(subject)?,
            Default | File => return Err(build_function_error(format!("`{call}` must be folded by the compiler"))),
        })
    }

    fn eval_sum(&mut self, list: &'a Expr, call: &Expr) -> EvalResult {
        let items = self.eval_list(list)?;
        let sum = items.iter().map(|item| to_arithmetic_operand(item, list)).sum::<EvalResult<f64>>()?;
        match items.iter().map(|item| item.as_i64().map(i128::from)).sum::<Option<i128>>() {
            Some(integer_sum) if self.scope.has_exact_values() => Ok(value::Number::from_i128(integer_sum).into()),
            _ => require_finite(sum, call),
        }
    }

    fn eval_join(&mut self, list: &'a Expr, separator: Option<&'a Expr>) -> EvalResult {
        let items = self.eval_list(list)?;
        let separator = separator.map_or(Ok(",".into()), |separator| self.eval_string(separator))?;
        let mut joined = String::new();
        for (index, item) in items.iter().enumerate() {
            let segment = self.to_interpolated_string(item.clone(), list)?;
            self.charge_cost(segment.len() + separator.len())?;
            joined.extend([if index == 0 { "" } else { &separator }, &segment]);
        }
        Ok(joined.into())
    }

    fn eval_slice(&mut self, subject: &'a Expr, start: &'a Expr, end: Option<&'a Expr>) -> EvalResult {
        let value = self.eval_shallow(subject)?;
        let start = self.eval_integer(start)?;
        let end = end.map_or(Ok(i64::MAX), |end| self.eval_integer(end))?;
        let resolve_range = |length: usize| {
            let clamp = |index: i64| {
                if index < 0 {
                    length.saturating_sub(index.unsigned_abs() as usize)
                } else {
                    length.min(index as usize)
                }
            };
            clamp(start)..clamp(end).max(clamp(start))
        };
        match &value {
            Value::List(items) => {
                let slice = &items[resolve_range(items.len())];
                self.charge_cost(slice.len() * NODE_COST_BYTES).map(|()| Value::List(slice.into()))
            }
            Value::Text(text) => {
                let range = resolve_range(if start < 0 || end < 0 { text.chars().count() } else { text.len() });
                self.charge_cost(range.len())
                    .map(|()| text.chars().skip(range.start).take(range.len()).collect::<String>().into())
            }
            other => Err(build_type_error("a string or a list", other, subject)),
        }
    }

    fn eval_min_max(&mut self, target_ordering: Ordering, arguments: &'a [Expr], call: &Expr) -> EvalResult {
        let items = match arguments {
            [list] => self.eval_list_deep(list)?,
            _ => arguments.iter().map(|argument| self.eval_shallow(argument)).collect::<EvalResult<_>>()?,
        };
        let first = items
            .first()
            .ok_or_else(|| EvalError::ValueMissing(format!("`{call}` has no value, because the list is empty")))?;
        items
            .iter()
            .try_fold(first, |best, item| {
                Ok(if compare_values(item, best, call)? == target_ordering { item } else { best })
            })
            .cloned()
    }

    fn eval_filter_any_all(&mut self, function: Function, list: &'a Expr, predicate: &'a Expr) -> EvalResult {
        let mut matching_items = Vec::new();
        for (index, item) in self.eval_list(list)?.iter().enumerate() {
            let result = self.apply_lambda(predicate, item, index)?;
            match (function, result.as_bool().ok_or_else(|| build_type_error("a boolean", &result, predicate))?) {
                (Function::Any, true) | (Function::All, false) => return Ok(result),
                (Function::Filter, true) => matching_items.push(item.clone()),
                _ => {}
            }
        }
        Ok(if function == Function::Filter { matching_items.into() } else { (function == Function::All).into() })
    }

    fn eval_command_operand(&mut self, operand: &'a Expr) -> EvalResult {
        let value = self.eval_deep(operand)?;
        if value.contains_value(&mut |argument| argument.as_str().is_some_and(|argument| argument.starts_with('-'))) {
            let message = format!(
                "`{operand}` begins with `-`, so the program could parse it as an option; put `--` before it in `run`"
            );
            return Err(build_eval_error(FailureCode::OptionInjection, message));
        }
        Ok(value)
    }
}

fn matches_pattern(text: &str, pattern: Text) -> EvalResult<bool> {
    REGEX_CACHE.with_borrow_mut(|cache| {
        if !cache.contains_key(&pattern) {
            if cache.len() == MAX_CACHED_PATTERNS {
                cache.clear();
            }
            let regex = Regex::new(&pattern)
                .map_err(|error| build_function_error(format!("the pattern is not valid: {error}")))?;
            cache.insert(pattern.clone(), regex);
        }
        Ok(cache[&pattern].is_match(text))
    })
}

/// Parses `text`, keeping 64-bit integers exact, and every number if `is_exact`. Rejects `inf` and `NaN`.
fn parse_number(text: &str, is_exact: bool) -> Option<Value> {
    if is_exact {
        return value::Number::parse_text(text).map(Value::Number);
    }
    let integer = text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<u64>().map(Value::from));
    integer.ok().or_else(|| Value::number(text.parse().ok()?))
}

fn normalize_path(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir && !has_unknown_parent(&normalized) {
            normalized.pop();
        } else {
            normalized.push(component);
        }
    }
    normalized
}

/// Whether `path` is a virtual directory, or one of its ancestors.
fn has_unknown_parent(path: &Path) -> bool {
    let is_virtual_directory =
        |text: &str| text.strip_prefix(VIRTUAL_DIRECTORY_PREFIX).is_some_and(|name| !name.contains('/'));
    path.ends_with("..") || path.to_str().is_some_and(is_virtual_directory)
}

//! Helpers that restore the key order and the digits that Handlebars' copy of the data lacks.
//!
//! Each finds its argument in the original data, by the argument's path. They replace the standard helpers only for data
//! that the copy changes, which a run of journal format 1 never has.

use handlebars::{
    BlockContext, BlockParams, Context, Handlebars, Helper, HelperDef, HelperResult, Output, PathAndJson,
    RenderContext, RenderError, RenderErrorReason, Renderable, ScopedJson,
};
use serde_json::Value as Json;

use crate::Value;

/// The name of the helper that rejects a long number. It is not a valid identifier, so a template cannot call it.
pub(super) const OPERAND_HELPER_NAME: &str = "<operand>";

/// Returns whether [`Value::to_json`] would reorder or round a part of `data`.
pub(super) fn is_changed_by_copy(data: &Value) -> bool {
    data.contains_value(&mut |value| {
        value.is_long_number() || value.as_object().is_some_and(|object| !object.is_sorted())
    })
}

pub(super) fn register_helpers(context: &mut RenderContext, display_helper_name: &str, data: &Value) {
    context.register_local_helper(display_helper_name, Box::new(DisplayHelper(data.clone())));
    context.register_local_helper(OPERAND_HELPER_NAME, Box::new(OperandHelper(data.clone())));
    context.register_local_helper("each", Box::new(EachHelper(data.clone())));
    context.register_local_helper("lookup", Box::new(LookupHelper));
}

fn get_argument<'a, 'rc>(
    helper: &'a Helper<'rc>,
    name: &'static str,
    index: usize,
) -> Result<&'a PathAndJson<'rc>, RenderError> {
    helper.param(index).ok_or_else(|| RenderErrorReason::ParamNotFoundForIndex(name, index).into())
}

/// Returns `None` if the template computed `argument`.
fn find_original<'a>(data: &'a Value, argument: &PathAndJson) -> Option<&'a Value> {
    argument.context_path()?.iter().try_fold(data, |parent, key| match parent {
        Value::List(items) => items.get(key.parse::<usize>().ok()?),
        _ => parent.get(key),
    })
}

struct DisplayHelper(Value);

fn format_original(value: &Value) -> String {
    match value {
        Value::List(items) if !items.iter().any(|item| matches!(item, Value::List(_) | Value::Object(_))) => {
            Vec::from_iter(items.iter().map(format_original)).join(",")
        }
        Value::List(_) | Value::Object(_) | Value::Number(_) => value.to_string(),
        _ => super::format_value(&value.to_json()),
    }
}

impl HelperDef for DisplayHelper {
    fn call_inner<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        _: &'reg Handlebars<'reg>,
        _: &'rc Context,
        _: &mut RenderContext<'reg, 'rc>,
    ) -> Result<ScopedJson<'rc>, RenderError> {
        let argument = get_argument(helper, "an expression", 0)?;
        let text =
            find_original(&self.0, argument).map_or_else(|| super::format_value(argument.value()), format_original);
        Ok(ScopedJson::Derived(text.into()))
    }
}

/// Passes an operand to a comparison, which would compare its rounded copy.
struct OperandHelper(Value);

impl HelperDef for OperandHelper {
    fn call_inner<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        _: &'reg Handlebars<'reg>,
        _: &'rc Context,
        _: &mut RenderContext<'reg, 'rc>,
    ) -> Result<ScopedJson<'rc>, RenderError> {
        let argument = get_argument(helper, "a comparison", 0)?;
        let original = find_original(&self.0, argument);
        if original.is_some_and(|original| original.contains_value(&mut Value::is_rounded_by_to_json)) {
            let path = argument.context_path().map(|path| path.join(".")).unwrap_or_default();
            let message = format!("a comparison would round a number in `{path}`; compare it in an expression");
            return Err(RenderErrorReason::Other(message).into());
        }
        Ok(ScopedJson::Derived(argument.value().clone()))
    }
}

/// Unlike the standard `lookup`, its result has a path.
struct LookupHelper;

impl HelperDef for LookupHelper {
    fn call_inner<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        _: &'reg Handlebars<'reg>,
        context: &'rc Context,
        _: &mut RenderContext<'reg, 'rc>,
    ) -> Result<ScopedJson<'rc>, RenderError> {
        fn get_child<'a>(parent: &'a Json, key: &String) -> Option<&'a Json> {
            if parent.is_array() { parent.get(key.parse::<usize>().ok()?) } else { parent.get(key) }
        }
        let collection = get_argument(helper, "lookup", 0)?;
        let key = match (collection.value(), get_argument(helper, "lookup", 1)?.value()) {
            (Json::Array(_), Json::Number(index)) => index.to_string(),
            (Json::Object(_), Json::String(key)) => key.clone(),
            _ => return Ok(ScopedJson::Derived(Json::Null)),
        };
        let Some(parent_path) = collection.context_path() else {
            return Ok(ScopedJson::Derived(get_child(collection.value(), &key).cloned().unwrap_or_default()));
        };
        let path = [parent_path, &[key][..]].concat();
        Ok(match path.iter().try_fold(context.data(), get_child) {
            Some(child) => ScopedJson::Context(child, path),
            None => ScopedJson::Derived(Json::Null),
        })
    }
}

/// Like the standard `each`, but visits an object's fields in their original order.
struct EachHelper(Value);

impl HelperDef for EachHelper {
    fn call<'reg: 'rc, 'rc>(
        &self,
        helper: &Helper<'rc>,
        registry: &'reg Handlebars<'reg>,
        context: &'rc Context,
        render_context: &mut RenderContext<'reg, 'rc>,
        output: &mut dyn Output,
    ) -> HelperResult {
        let collection = get_argument(helper, "each", 0)?;
        let Some(body) = helper.template() else { return Ok(()) };
        let entries: Vec<(Json, &Json)> = match (collection.value(), find_original(&self.0, collection)) {
            (Json::Array(items), _) => items.iter().enumerate().map(|(index, item)| (index.into(), item)).collect(),
            (copy, Some(Value::Object(original))) => {
                original.iter().map(|(key, _)| ((**key).into(), &copy[&**key])).collect()
            }
            (Json::Object(fields), _) => fields.iter().map(|(key, field)| (key.as_str().into(), field)).collect(),
            _ => Vec::new(),
        };
        if let Some(else_body) = helper.inverse().filter(|_| entries.is_empty()) {
            return else_body.render(registry, context, render_context, output);
        }
        let entry_count = entries.len();
        for (index, (key, value)) in entries.into_iter().enumerate() {
            let mut block = BlockContext::new();
            block.set_local_var("first", (index == 0).into());
            block.set_local_var("last", (index + 1 == entry_count).into());
            block.set_local_var("index", index.into());
            if key.is_string() {
                block.set_local_var("key", key.clone());
            }
            let mut params = BlockParams::new();
            let value_name = helper.block_param().or(helper.block_param_pair().map(|(value_name, _)| value_name));
            match collection.context_path() {
                Some(path) => {
                    *block.base_path_mut() = [path, &[super::format_value(&key)][..]].concat();
                    value_name.map_or(Ok(()), |name| params.add_path(name, Vec::new()))?;
                }
                None => {
                    block.set_base_value(value.clone());
                    value_name.map_or(Ok(()), |name| params.add_value(name, value.clone()))?;
                }
            }
            if let Some((_, key_name)) = helper.block_param_pair() {
                params.add_value(key_name, key)?;
            }
            block.set_block_params(params);
            render_context.push_block(block);
            body.render(registry, context, render_context, output)?;
            render_context.pop_block();
        }
        Ok(())
    }
}

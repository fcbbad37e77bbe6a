//! The globals that Weir adds to the engine or replaces. Each is implemented by a shim, which loads on first use.

use rquickjs::{Ctx, Function, Object, Value, context::EvalOptions};
use url::{Url, form_urlencoded, quirks};

/// Parsed on every call, so it contains only the accessor that loads the `Date` shim.
const PRELUDE: &str = "(loadShim) => {
    const nativeDate = Date, ignore = () => {};
    let dateShim;
    Object.defineProperty(globalThis, 'Date', { get: () => dateShim ??= loadShim('date', nativeDate) });
    Math.random = () => { throw new Error('there is no randomness here: pass the value in as an input') };
    globalThis.console = { log: ignore, info: ignore, warn: ignore, error: ignore, debug: ignore };
}";

/// The accessors that load the other shims. Defining them adds a third to the time of a short call.
const OPTIONAL_PRELUDE: &str = "(loadShim) => {
    const shims = {}, { defineProperty } = Object;
    const getShim = (name) => shims[name] ??= loadShim(name, null);
    const defineGlobals = (shim, ...names) => { for (const name of names) defineProperty(globalThis, name, {
        configurable: true,
        get: () => getShim(shim)[name],
        set: (value) => defineProperty(globalThis, name, { value, writable: true }),
    }) };
    const defineMethod = (type, name) => defineProperty(type.prototype, name, {
        configurable: true, writable: true, value(...args) { return getShim('locale')[name](this, ...args) },
    });
    defineGlobals('encoding', 'btoa', 'atob', 'TextEncoder', 'TextDecoder');
    defineGlobals('url', 'URL', 'URLSearchParams');
    for (const name of ['localeCompare', 'toLocaleLowerCase', 'toLocaleUpperCase']) defineMethod(String, name);
    for (const type of [Number, BigInt, Array, Uint8Array.__proto__]) defineMethod(type, 'toLocaleString');
}";

/// Returns whether `code` names anything that `OPTIONAL_PRELUDE` defines, or may look it up by a name in `input_json`.
pub(crate) fn needs_optional_globals(code: &str, input_json: &str) -> bool {
    const NAME_FRAGMENTS: [&str; 8] = ["ocale", "URL", "coder", "btoa", "atob", "globalThis", "eval", "Function"];
    NAME_FRAGMENTS.iter().any(|fragment| code.contains(fragment)) || input_json.contains("ocale")
}

pub(crate) fn install_globals(ctx: &Ctx, has_optional_globals: bool) -> rquickjs::Result<()> {
    for prelude in [PRELUDE].into_iter().chain(has_optional_globals.then_some(OPTIONAL_PRELUDE)) {
        ctx.eval::<Function, _>(prelude)?.call::<_, ()>((Function::new(ctx.clone(), load_shim),))?;
    }
    Ok(())
}

/// Evaluates the shim `name`, which is a function of its native dependencies, and returns its result.
fn load_shim<'js>(ctx: Ctx<'js>, name: String, native_date: Value<'js>) -> rquickjs::Result<Value<'js>> {
    let (source, dependencies) = match name.as_str() {
        "date" => (include_str!("../js/date.js"), native_date),
        "encoding" => (include_str!("../js/encoding.js"), build_encoding_functions(&ctx)?.into_value()),
        "url" => (include_str!("../js/url.js"), build_url_functions(&ctx)?.into_value()),
        _ => (include_str!("../js/locale.js"), Value::new_undefined(ctx.clone())),
    };
    let mut options = EvalOptions::default();
    options.strict = false;
    options.filename = Some(format!("weir:{name}"));
    ctx.eval_with_options::<Function, _>(source, options)?.call((dependencies,))
}

fn build_encoding_functions<'js>(ctx: &Ctx<'js>) -> rquickjs::Result<Object<'js>> {
    let find_encoding = |label: String| {
        encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).map(|encoding| encoding.name().to_lowercase())
    };
    let functions = Object::new(ctx.clone())?;
    functions.set("findEncoding", Function::new(ctx.clone(), find_encoding)?)?;
    functions.set("decodeText", Function::new(ctx.clone(), decode_text)?)?;
    Ok(functions)
}

/// `binary` has one character for each byte. Returns `None` if `is_fatal` is set and a byte is invalid.
fn decode_text(encoding: String, binary: String, is_fatal: bool, keeps_bom: bool) -> Option<String> {
    let encoding = encoding_rs::Encoding::for_label(encoding.as_bytes())?;
    let bytes: Vec<u8> = binary.chars().map(|character| character as u8).collect();
    let (text, has_invalid_bytes) =
        if keeps_bom { encoding.decode_without_bom_handling(&bytes) } else { encoding.decode_with_bom_removal(&bytes) };
    (!(is_fatal && has_invalid_bytes)).then(|| text.into_owned())
}

fn build_url_functions<'js>(ctx: &Ctx<'js>) -> rquickjs::Result<Object<'js>> {
    let functions = Object::new(ctx.clone())?;
    functions.set("parseUrl", Function::new(ctx.clone(), parse_url)?)?;
    functions.set("getUrlComponent", Function::new(ctx.clone(), get_url_component)?)?;
    functions.set("setUrlComponent", Function::new(ctx.clone(), set_url_component)?)?;
    functions.set("parseQuery", Function::new(ctx.clone(), parse_query)?)?;
    functions.set("formatQuery", Function::new(ctx.clone(), format_query)?)?;
    Ok(functions)
}

fn parse_url(url: String, base: Option<String>) -> Option<String> {
    let base = base.as_deref().map(Url::parse).transpose().ok()?;
    Url::options().base_url(base.as_ref()).parse(&url).ok().map(String::from)
}

fn get_url_component(href: String, name: String) -> Option<String> {
    let url = Url::parse(&href).ok()?;
    let get_component = match name.as_str() {
        "origin" => return Some(quirks::origin(&url)),
        "protocol" => quirks::protocol,
        "username" => quirks::username,
        "password" => quirks::password,
        "host" => quirks::host,
        "hostname" => quirks::hostname,
        "port" => quirks::port,
        "pathname" => quirks::pathname,
        "search" => quirks::search,
        "hash" => quirks::hash,
        _ => quirks::href,
    };
    Some(get_component(&url).into())
}

/// Returns the new `href`. As the URL standard specifies, an invalid `value` is ignored unless `name` is `href`.
fn set_url_component(href: String, name: String, value: String) -> Option<String> {
    let mut url = Url::parse(&href).ok()?;
    match name.as_str() {
        "href" => quirks::set_href(&mut url, &value).ok()?,
        "protocol" => _ = quirks::set_protocol(&mut url, &value),
        "username" => _ = quirks::set_username(&mut url, &value),
        "password" => _ = quirks::set_password(&mut url, &value),
        "host" => _ = quirks::set_host(&mut url, &value),
        "hostname" => _ = quirks::set_hostname(&mut url, &value),
        "port" => _ = quirks::set_port(&mut url, &value),
        "pathname" => quirks::set_pathname(&mut url, &value),
        "search" => quirks::set_search(&mut url, &value),
        "hash" => quirks::set_hash(&mut url, &value),
        _ => {}
    }
    Some(url.into())
}

fn parse_query(query: String) -> Vec<Vec<String>> {
    form_urlencoded::parse(query.as_bytes()).map(|(name, value)| vec![name.into(), value.into()]).collect()
}

fn format_query(pairs: Vec<Vec<String>>) -> String {
    let pairs = pairs.iter().filter_map(|pair| pair.first().zip(pair.get(1)));
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

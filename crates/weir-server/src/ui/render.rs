//! Renders page data to HTML.
//!
//! Invariant: templates escape all of their data. The only raw markup is a rendered body and the graph, which escapes
//! its own text.

use std::sync::LazyLock;

use axum::{
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};
use handlebars::Handlebars;
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value as Json, json};
use weir_engine::{Engine, EngineError, RunFilter, RunState};

use super::{base_path, limits};
use crate::control::ApiError;

pub(super) type PageResult = Result<Response, PageError>;

macro_rules! include_templates {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("templates/", $name, ".hbs")))),*] };
}

static TEMPLATES: LazyLock<Handlebars> = LazyLock::new(|| {
    let mut registry = Handlebars::new();
    // Indenting a partial would change the text inside its `pre` elements.
    registry.set_prevent_indent(true);
    handlebars::handlebars_helper!(BasePathHelper: | | base_path::get_current_base_path());
    registry.register_helper("base_path", Box::new(BasePathHelper));
    for (name, source) in include_templates![
        "fields", "inbox", "layout", "login", "run", "runs", "step", "timeline", "tool", "tools", "error", "value",
        "wait"
    ] {
        registry.register_template_string(name, source).expect("the templates are built in");
    }
    registry
});

fn render_in_layout(template: &str, data: &Json, mut layout_data: Json) -> Response {
    let html = TEMPLATES.render(template, data).and_then(|body| {
        layout_data["body"] = body.into();
        layout_data["live"] = data["live"].clone();
        TEMPLATES.render("layout", &layout_data)
    });
    html.map(Html).map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string())).into_response()
}

/// Renders a page without navigation, which reveals no server state.
pub(super) fn render_page_without_navigation(template: &str, title: &str, data: Json) -> Response {
    render_in_layout(template, &data, json!({"title": title}))
}

/// Renders a page with navigation. The page refreshes itself while `data.live` is true.
pub(super) async fn render_page(engine: &dyn Engine, template: &str, title: &str, data: Json) -> PageResult {
    let filter =
        RunFilter { state: Some(RunState::Parked), limit: limits::MAX_BADGE_COUNT + 1, ..RunFilter::default() };
    let badge = match engine.list_runs(filter).await?.len() {
        0 => None,
        count @ ..=limits::MAX_BADGE_COUNT => Some(count.to_string()),
        _ => Some(format!("{}+", limits::MAX_BADGE_COUNT)),
    };
    let render_link = |href: &str, name, badge: Option<&String>| {
        let is_current = href[1..].starts_with(template);
        json!({"href": href, "name": name, "badge": badge, "current": is_current})
    };
    let links = [
        render_link("/runs", "Runs", None),
        render_link("/inbox", "Inbox", badge.as_ref()),
        render_link("/tools", "Tools", None),
    ];
    Ok(render_in_layout(template, &data, json!({"title": title, "links": links})))
}

pub(super) fn url_encode(text: &str) -> String {
    const URL_ENCODE_SET: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, URL_ENCODE_SET).to_string()
}

/// Formats `timestamp_ms` both relative to the current time (`relative`) and as an absolute time (`exact`).
pub(super) fn format_relative_time(timestamp_ms: u64) -> Json {
    let now_ms = weir_engine::now_ms();
    let distance = match timestamp_ms.abs_diff(now_ms) / 1_000 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3_600 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    };
    let exact = Timestamp::from_second(timestamp_ms as i64 / 1_000).unwrap_or_default().to_string();
    let relative = if timestamp_ms > now_ms { format!("in {distance}") } else { format!("{distance} ago") };
    json!({"exact": exact, "relative": relative})
}

/// Returns `interrupted` for an unfinished run that no process is executing, and otherwise the name of `state`.
pub(super) async fn get_display_state(engine: &dyn Engine, run_id: &str, state: RunState) -> Result<String, PageError> {
    Ok(if engine.is_interrupted(run_id, state).await? { "interrupted".into() } else { state.to_string() })
}

/// An error in rendering a page or processing a form. Only authenticated operators see internal causes.
pub(super) struct PageError {
    pub(super) status: StatusCode,
    pub(super) message: String,
}

impl PageError {
    pub(super) fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub(super) fn not_found(resource: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no {resource}"))
    }
}

impl From<EngineError> for PageError {
    fn from(error: EngineError) -> Self {
        let status = match error {
            EngineError::NoSuchRun(_) => StatusCode::NOT_FOUND,
            EngineError::InvalidInput(_) => StatusCode::BAD_REQUEST,
            EngineError::Overloaded | EngineError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            EngineError::Corrupt(_) | EngineError::UnsupportedFormat(_) | EngineError::Storage(_) => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
            _ => StatusCode::CONFLICT,
        };
        Self::new(status, error)
    }
}

impl From<ApiError> for PageError {
    fn from(error: ApiError) -> Self {
        Self { message: error.to_string(), status: error.into_response().status() }
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        let title = self.status.canonical_reason().unwrap_or_default();
        (self.status, render_page_without_navigation("error", title, json!({"title": title, "message": self.message})))
            .into_response()
    }
}

//! Lowers Relay's script and branch steps.

use weir_spec::{bundle::is_portable_path, expr::Span};
use weir_suggest::find_suggestion;

use super::{
    DefinitionLowerer,
    command::{self, SHELL_OPERATORS},
    edge::FailurePolicy,
    node_builder::{
        self, MapBuilder, as_string, build_expression_node, build_literal_node, format_fail_call, format_literal,
        format_status_check, get_list_items, get_map_entries, is_true,
    },
    routes::ExitRoutes,
    step_table::DefinitionStep,
    template::{self, TemplateSegment, TemplateVariables},
};
use crate::{DiagnosticCode, source::SourceNode};

impl DefinitionStep {
    /// Returns whether an `abort` route needs a separate step, so that neither retries nor `onFail` override the abort.
    pub(super) fn has_abort_step(&self) -> bool {
        let exit_routes = ExitRoutes::from_step(self);
        let has_abort_route = exit_routes.default_route == Some("abort")
            || !exit_routes.filter_codes(|route| route == "abort").is_empty();
        has_abort_route && (self.on_fail != FailurePolicy::Abort || self.has_retries())
    }
}

/// Returns the exit codes that continue the run, and the exit codes that abort it. Any other code fails the step.
fn classify_exit_codes(exit_routes: &ExitRoutes) -> (Vec<u8>, Vec<u8>) {
    let find_route = |code: &u8| match exit_routes.routes.iter().find(|(route_code, _)| route_code == code) {
        Some((_, route)) => Some(*route),
        None if *code == 0 => Some("continue"),
        None => exit_routes.default_route,
    };
    (0..=u8::MAX).filter(|code| find_route(code).is_some()).partition(|code| find_route(code) != Some("abort"))
}

/// Returns an expression that tests whether `code` is in `codes`, using the complement of `codes` if that is shorter.
fn format_membership_test(code: &str, codes: &[u8]) -> String {
    let complement: Vec<u8> = (0..=u8::MAX).filter(|other| !codes.contains(other)).collect();
    if codes.len() <= complement.len() {
        format!("contains({codes:?}, {code})")
    } else {
        format!("!contains({complement:?}, {code})")
    }
}

impl DefinitionLowerer<'_> {
    pub(super) fn lower_script(&mut self, index: usize) -> Option<Vec<SourceNode>> {
        let step = &self.step_table.steps[index];
        let span = step.fields.span;
        let (mut success_codes, abort_codes) = classify_exit_codes(&ExitRoutes::from_step(step));
        if step.has_abort_step() {
            success_codes.extend(&abort_codes);
            success_codes.sort_unstable();
        }
        let ok_codes = match step.has_exit_check_step() || success_codes.len() > usize::from(u8::MAX) {
            true => SourceNode::new_string("any", span),
            false => SourceNode::new_list(
                success_codes.iter().map(|code| SourceNode::new_plain_scalar(code.to_string(), span)),
                span,
            ),
        };
        let run = self.lower_command(index, step.get_field("run")?);
        let env = step.get_field("env").map(|env| self.lower_env(index, env));
        let with = MapBuilder::new(span)
            .with_field("run", run?)
            .with_optional_field("env", env)
            .with_optional_field("cwd", self.read_literal_field(step, "cwd"));
        let output = step
            .get_field("output")
            .filter(|output| self.reader.read_fields(output, "`output`", &["artifact"], &[]).is_some());
        let script_step = self.add_retry_and_timeout(
            index,
            self.create_step_builder(index, &step.format_script_step_id(), "script"),
            0,
            None,
        );
        let script_step =
            script_step.with_optional_field("artifact", output.and_then(|output| output.get("artifact")).cloned());
        let mut nodes = vec![script_step.with_field("with", with.with_field("ok_codes", ok_codes).build()).build()];

        let succeeded = format_status_check(&step.format_script_step_id(), "succeeded");
        let code = format!("{}.output.exit_code", node_builder::format_step_reference(&step.format_script_step_id()));
        // This message is hashed in FlowSpecs: rewording it changes flow digests.
        let exit_message =
            format!("{} + string({code})", format_literal(format!("`{}` exited with code ", step.name.text)));
        if step.has_exit_check_step() {
            let message = format!(
                "{succeeded} ? {exit_message} : {}.error.message ?? ''",
                node_builder::format_step_reference(&step.format_script_step_id())
            );
            let with = MapBuilder::new(span)
                .with_expression("that", &format!("{succeeded} && {}", format_membership_test(&code, &success_codes)));
            nodes.push(
                self.create_step_builder(index, &step.id, "assert")
                    .with_field("with", with.with_expression("message", &message).build())
                    .build(),
            );
        }
        if step.has_abort_step() {
            let with = MapBuilder::new(span)
                .with_expression("that", &format!("!{}", format_membership_test(&code, &abort_codes)));
            // This message is hashed in FlowSpecs: rewording it changes flow digests.
            let with = with.with_expression("message", &format!("{exit_message} + ', which aborts the run'"));
            nodes.push(
                MapBuilder::for_step(&step.format_helper_id("abort"), "assert", span)
                    .with_string("on_error", "fail")
                    .with_field("with", with.build())
                    .build(),
            );
        }
        Some(nodes)
    }

    /// Returns the variables of a `run` or `env` template: the directories, the input, and each handoff that `template`
    /// references. Also bundles the files that `template` references.
    fn collect_template_variables(&mut self, index: usize, template: &str) -> TemplateVariables {
        self.bundle_referenced_files(template);
        let builtin_variables = [
            ("flowDir", "flow.dir"),
            ("runDir", "run.dir"),
            ("handoffsDir", "run.dir + '/handoffs'"),
            ("input", &self.inputs.format_effective_inputs()),
        ];
        let mut variables = Vec::from(builtin_variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let tags = template.split("{{").skip(1).filter_map(|tag| tag.split("}}").next());
        for variable_path in tags.flat_map(|tag| tag.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c))) {
            for name in variable_path.split('.').chain([variable_path]) {
                if variables.iter().all(|(variable, _)| variable != name)
                    && let Some(value) = self.resolve_handoff(index, name, true)
                {
                    variables.push((name.to_owned(), value));
                }
            }
        }
        TemplateVariables(variables)
    }

    fn lower_template(&mut self, index: usize, text: &str, span: Span) -> SourceNode {
        let segments = template::parse_template(text);
        match segments
            .iter()
            .map(|segment| if let TemplateSegment::Literal(text) = segment { Some(*text) } else { None })
            .collect::<Option<String>>()
        {
            Some(text) => build_literal_node(&text, span),
            None => {
                build_expression_node(&self.collect_template_variables(index, text).format_segments(&segments), span)
            }
        }
    }

    /// Returns an expression for the absolute path of `argument` if it names a bundled file. A relative path would not
    /// resolve, because scripts run in the caller's directory.
    fn resolve_bundled_path(&mut self, argument: &str) -> Option<String> {
        let path = argument.trim_start_matches("./");
        (argument.contains('/') && is_portable_path(path) && self.is_bundled(path))
            .then(|| format!("flow.dir + {}", format_literal(format!("/{path}"))))
    }

    fn lower_command(&mut self, index: usize, run: &SourceNode) -> Option<SourceNode> {
        if let Some(arguments) = get_list_items(run) {
            let arguments = arguments.iter().filter_map(|argument| {
                let text = self.reader.read_string(argument, "each argument of `run`")?.text;
                Some(self.resolve_bundled_path(&text).map_or_else(
                    || self.lower_template(index, &text, argument.span),
                    |path| build_expression_node(&path, argument.span),
                ))
            });
            return Some(SourceNode::new_list(arguments, run.span));
        }
        let text = self.reader.read_string(run, "`run`")?.text;
        let segments = template::parse_template(&text);
        let is_in_literal = |operator: &&str| {
            segments.iter().any(|segment| matches!(segment, TemplateSegment::Literal(text) if text.contains(operator)))
        };
        if let Some(operator) = SHELL_OPERATORS.into_iter().find(is_in_literal) {
            let message = format!("`run` contains the shell operator `{operator}`, but is not run by a shell");
            self.report_error(
                DiagnosticCode::Syntax,
                run.span,
                message,
                Some("for a pipeline, write `['sh', '-c', '…']`".into()),
            );
        }
        let tokens = command::tokenize_command(&segments);
        let paths: Vec<_> = tokens
            .iter()
            .map(|token| token.is_literal().then(|| self.resolve_bundled_path(&token.literal_prefix)).flatten())
            .collect();
        if tokens.iter().all(command::CommandToken::is_literal) {
            let tokens = tokens.iter().zip(paths).map(|(token, path)| {
                path.map_or_else(
                    || build_literal_node(&token.literal_prefix, run.span),
                    |path| build_expression_node(&path, run.span),
                )
            });
            return Some(SourceNode::new_list(tokens, run.span));
        }
        let variables = self.collect_template_variables(index, &text);
        let lists = tokens
            .iter()
            .zip(paths)
            .map(|(token, path)| path.map_or_else(|| token.format_arguments(&variables), |path| format!("[{path}]")));
        Some(build_expression_node(&command::format_list_concatenation(lists), run.span))
    }

    fn lower_env(&mut self, index: usize, env: &SourceNode) -> SourceNode {
        self.reader.read_map(env, "`env`");
        let variables = get_map_entries(env).iter().filter_map(|(name, value)| {
            let value = match as_string(value) {
                Some(text) => self.lower_template(index, text, value.span),
                None if get_map_entries(value).is_empty() => value.clone(),
                None => self.lower_env_source(index, &name.text, value)?,
            };
            Some((name.clone(), value))
        });
        SourceNode::new_map(variables, env.span)
    }

    fn lower_env_source(&mut self, index: usize, name: &str, source: &SourceNode) -> Option<SourceNode> {
        self.reader.read_fields(source, &format!("`{name}`"), &["from", "required", "resolve"], &["from"]);
        let from = source.get("from")?;
        let path = as_string(from).unwrap_or_default();
        if let Some(secret) = path.strip_prefix("input.").filter(|input| self.inputs.is_secret(input)) {
            return Some(build_expression_node(&format!("inputs[{}]", format_literal(secret)), from.span));
        }
        let mut value = self.resolve_source_path(index, from, None)?;
        if is_true(source.get("required")) {
            // This message is hashed in FlowSpecs: rewording it changes flow digests.
            value =
                format!("{value} ?? {}", format_fail_call(&format!("`{name}` is required, but `{path}` has no value")));
        }
        let text = TemplateVariables(vec![("value".into(), value)]).format_render_call("'{{value}}'");
        let resolve = source.get("resolve").and_then(|resolve| self.reader.read_string(resolve, "`resolve`"));
        let value = match resolve.as_ref().map(|resolve| (&*resolve.text, resolve.span)) {
            None => text,
            Some(("fromCwd", _)) => format!("{text} == '' ? '' : resolvePath({text})"),
            Some(("absolute", _)) => {
                // This message is hashed in FlowSpecs: rewording it changes flow digests.
                let fail_call =
                    format_fail_call(&format!("`{name}` must be an absolute path, but `{path}` is a relative one"));
                format!("matches({text}, '^(/|$)') ? {text} : {fail_call}")
            }
            Some((other, span)) => {
                let help = find_suggestion(other, ["fromCwd", "absolute"]).map(|suggestion| suggestion.to_string());
                self.report_error(DiagnosticCode::TypeMismatch, span, format!("`resolve` cannot be `{other}`"), help);
                return None;
            }
        };
        Some(build_expression_node(&value, from.span))
    }
}

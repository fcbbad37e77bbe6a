//! The tool that a step's `use` resolves to, with the types that the checker requires.

use std::{rc::Rc, sync::Arc};

use foldhash::HashMap;
use weir_spec::{
    Builtin, Digest, Schema, Text, Value,
    contract::{BuiltinContract, McpContract, ToolTraits},
    flowspec::InputSpec,
    schema::requires_property,
};

use crate::{
    output_files::OutputFileNames,
    types::{SchemaUsage, Type},
};

pub(crate) struct ResolvedTool {
    /// The tool's reference in the FlowSpec.
    pub(crate) reference: Text,
    pub(crate) kind: ToolKind,
    pub(crate) parameters: HashMap<Text, ToolParameter>,
    /// Whether the tool accepts fields that are not in `parameters`.
    pub(crate) allows_extra_fields: bool,
    pub(crate) output_type: Type,
    /// Empty unless the tool is a flow.
    pub(crate) output_files: OutputFileNames,
    /// The lower versions of a built-in that `use` also allows, in ascending order.
    pub(crate) older_versions: Vec<Rc<ResolvedTool>>,
}

pub(crate) enum ToolKind {
    Builtin(&'static BuiltinContract),
    Flow(Digest),
    Mcp(Arc<McpContract>),
}

pub(crate) struct ToolParameter {
    pub(crate) expected_type: Type,
    pub(crate) schema: Schema,
    /// Whether `schema` has constraints that `expected_type` cannot express.
    pub(crate) has_constraints: bool,
    pub(crate) required: bool,
    pub(crate) secret_policy: SecretPolicy,
}

/// Specifies where a parameter accepts secrets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SecretPolicy {
    Forbidden,
    Allowed,
    /// The parameter is a map whose values may be secrets.
    AllowedInValues,
    /// The value, or any string that is nested in it, may be a secret.
    AllowedAtAnyDepth,
    /// The entire value must be a secret.
    Required,
}

/// The schema keywords that constrain a value without changing its type.
pub(crate) const CONSTRAINT_KEYWORDS: [&str; 15] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "pattern",
    "format",
    "minItems",
    "maxItems",
    "uniqueItems",
    "minProperties",
    "maxProperties",
    "not",
];

fn has_constraints(schema: &Value) -> bool {
    schema.contains_value(&mut |subschema| CONSTRAINT_KEYWORDS.iter().any(|keyword| subschema.get(keyword).is_some()))
}

fn build_parameters(
    input_schema: &Value,
    get_secret_policy: impl Fn(&str) -> SecretPolicy,
) -> HashMap<Text, ToolParameter> {
    let properties =
        input_schema.get("properties").and_then(Value::as_object).into_iter().flat_map(|properties| properties.iter());
    let build_parameter = |(name, schema): (&Text, &Value)| {
        let expected_type = Type::from_subschema(input_schema, schema, SchemaUsage::Exact);
        (
            name.clone(),
            ToolParameter {
                expected_type,
                schema: Schema::new(schema.clone()),
                has_constraints: has_constraints(schema),
                required: requires_property(input_schema, name),
                secret_policy: get_secret_policy(name),
            },
        )
    };
    properties.map(build_parameter).collect()
}

impl ResolvedTool {
    /// Resolves to the last of `contracts`, with the others as `older_versions`. Returns `None` for an empty slice.
    pub(crate) fn from_contracts(contracts: &[&'static BuiltinContract]) -> Option<Self> {
        let (newest, older) = contracts.split_last()?;
        let older_versions = older.iter().map(|contract| Rc::new(Self::from_contract(contract))).collect();
        Some(Self { older_versions, ..Self::from_contract(newest) })
    }

    fn from_contract(contract: &'static BuiltinContract) -> Self {
        let get_secret_policy = |name: &str| {
            let parse_pattern = |pattern: &Text| match pattern.strip_prefix(name)? {
                "" => Some(SecretPolicy::Allowed),
                ".*" => Some(SecretPolicy::AllowedInValues),
                ".**" => Some(SecretPolicy::AllowedAtAnyDepth),
                _ => None,
            };
            contract.secrets.iter().find_map(parse_pattern).unwrap_or(SecretPolicy::Forbidden)
        };
        Self {
            reference: contract.format_reference().into(),
            kind: ToolKind::Builtin(contract),
            parameters: build_parameters(&contract.input, get_secret_policy),
            allows_extra_fields: contract.builtin.traits().has_free_form_input,
            older_versions: Vec::new(),
            output_files: OutputFileNames::default(),
            output_type: Type::from_schema(&contract.output, SchemaUsage::Read),
        }
    }

    pub(crate) fn from_flow(
        reference: Text,
        contract_digest: Digest,
        inputs: &[InputSpec],
        output_type: Type,
        output_files: OutputFileNames,
    ) -> Self {
        let build_parameter = |input: &InputSpec| {
            let expected_type = Type::from_schema(&input.schema, SchemaUsage::Bind);
            ToolParameter {
                expected_type: if input.is_required() { expected_type } else { expected_type.union_with(Type::Null) },
                schema: Schema::new(input.schema.clone()),
                has_constraints: has_constraints(&input.schema),
                required: input.is_required() && !input.secret,
                secret_policy: if input.secret { SecretPolicy::Required } else { SecretPolicy::Forbidden },
            }
        };
        let parameters = inputs.iter().map(|input| (input.name.clone(), build_parameter(input))).collect();
        Self {
            reference,
            kind: ToolKind::Flow(contract_digest),
            parameters,
            allows_extra_fields: false,
            output_type,
            output_files,
            older_versions: Vec::new(),
        }
    }

    pub(crate) fn from_mcp(reference: Text, contract: McpContract) -> Self {
        let data_type = contract.output_schema.as_ref().map(|schema| Type::from_schema(schema, SchemaUsage::Read));
        let data = data_type.or(contract.has_attachments.then_some(Type::Any)).map(|data_type| ("data", data_type));
        let nullable_fields =
            ["uri", "mime_type", "text", "base64"].map(|name| (name, Type::String.union_with(Type::Null)));
        let attachment_type = Type::new_record(nullable_fields.into_iter().chain([("type", Type::String)]));
        let attachments = contract.has_attachments.then(|| ("attachments", Type::new_list(attachment_type)));
        Self {
            reference,
            parameters: build_parameters(&contract.input_schema, |_| SecretPolicy::Forbidden),
            allows_extra_fields: contract
                .input_schema
                .get("additionalProperties")
                .is_some_and(|additional_schema| *additional_schema != Value::Bool(false)),
            output_type: Type::new_record([("text", Type::String)].into_iter().chain(data).chain(attachments)),
            kind: ToolKind::Mcp(contract.into()),
            output_files: OutputFileNames::default(),
            older_versions: Vec::new(),
        }
    }

    pub(crate) fn as_builtin(&self) -> Option<Builtin> {
        self.as_contract().map(|contract| contract.builtin)
    }

    pub(crate) fn as_contract(&self) -> Option<&'static BuiltinContract> {
        if let ToolKind::Builtin(contract) = self.kind { Some(contract) } else { None }
    }

    pub(crate) fn traits(&self) -> &'static ToolTraits {
        self.as_builtin().map_or(&ToolTraits::DEFAULT, Builtin::traits)
    }

    pub(crate) fn contract_digest(&self) -> Digest {
        match &self.kind {
            ToolKind::Builtin(contract) => contract.compute_digest(),
            ToolKind::Flow(contract) => *contract,
            ToolKind::Mcp(contract) => contract.compute_digest(),
        }
    }

    /// Returns the name that diagnostics use for the tool.
    pub(crate) fn name(&self) -> &str {
        self.as_builtin().map_or(&self.reference, |builtin| builtin.name())
    }
}

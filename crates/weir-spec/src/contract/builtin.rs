//! The table of built-in tools: the contract versions and the traits of each.

use std::sync::OnceLock;

use strum::EnumCount;

use super::{
    BuiltinContract, effects,
    traits::{Executor, ModelUsage, ToolTraits},
};

macro_rules! declare_builtins {
    ($($variant:ident { versions: [$($version:literal => $file:literal),+ $(,)?], traits: $traits:expr $(,)? })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumCount, strum::EnumString, strum::IntoStaticStr, strum::VariantArray, strum::VariantNames)]
        #[strum(serialize_all = "lowercase")]
        pub enum Builtin {
            $($variant),*
        }

        /// For each built-in, the version and the JSON text of each of its contracts.
        static SOURCES: [&[(&str, &str)]; Builtin::COUNT] = [$(&[$(($version, include_str!($file))),+]),*];
        static TRAITS: [ToolTraits; Builtin::COUNT] = [$($traits),*];
    };
}

// Versions are in ascending order. A released version is never edited or removed, because stored runs pin it.
declare_builtins! {
    Set {
        versions: ["1.0.0" => "set.json"],
        traits: ToolTraits { executor: Executor::Scheduler, has_free_form_input: true, ..ToolTraits::DEFAULT },
    }
    Noop {
        versions: ["1.0.0" => "noop.json"],
        traits: ToolTraits { executor: Executor::Scheduler, ..ToolTraits::DEFAULT },
    }
    Assert {
        versions: ["1.0.0" => "assert.json"],
        traits: ToolTraits { executor: Executor::Scheduler, is_gate: true, ..ToolTraits::DEFAULT },
    }
    Js {
        versions: ["1.0.0" => "js.json"],
        traits: ToolTraits { is_pure: true, ..ToolTraits::DEFAULT },
    }
    Sleep {
        versions: ["1.0.0" => "sleep.json"],
        traits: ToolTraits { executor: Executor::Timer, ..ToolTraits::DEFAULT },
    }
    Script {
        versions: ["1.0.0" => "script.json", "1.1.0" => "script-1.1.json"],
        traits: ToolTraits {
            uses_files: true,
            verbatim_fields: &["run", "env"],
            exclusive_fields: &[("run", "shell")],
            primary_output_fields: &["data", "stdout"],
            narrow_effects: Some(effects::narrow_script_effects),
            ..ToolTraits::DEFAULT
        },
    }
    Http {
        versions: ["1.0.0" => "http.json", "1.1.0" => "http-1.1.json"],
        traits: ToolTraits {
            verbatim_fields: &["query", "form", "headers", "basic"],
            exclusive_fields: &[
                ("json", "body"),
                ("json", "form"),
                ("form", "body"),
                ("bearer", "basic"),
                ("bearer", "authorization"),
                ("basic", "authorization"),
            ],
            credential_fields: &[&["bearer"], &["basic", "password"], &["authorization", "credentials"]],
            narrow_effects: Some(effects::narrow_http_effects),
            ..ToolTraits::DEFAULT
        },
    }
    Prompt {
        versions: ["1.0.0" => "prompt.json", "1.1.0" => "prompt-1.1.json"],
        traits: ToolTraits { model_usage: Some(ModelUsage::SingleRequest), ..ToolTraits::DEFAULT },
    }
    Agent {
        versions: ["1.0.0" => "agent.json", "1.1.0" => "agent-1.1.json"],
        traits: ToolTraits {
            model_usage: Some(ModelUsage::Session),
            uses_files: true,
            reports_progress: true,
            verbatim_fields: &["env"],
            narrow_effects: Some(effects::narrow_agent_effects),
            ..ToolTraits::DEFAULT
        },
    }
    Approve {
        versions: ["1.0.0" => "approve.json"],
        traits: ToolTraits { executor: Executor::UserApproval, ..ToolTraits::DEFAULT },
    }
    Ask {
        versions: ["1.0.0" => "ask.json"],
        // A question may have any id, so no field of the answers is the primary one.
        traits: ToolTraits { executor: Executor::UserAnswers, primary_output_fields: &[], ..ToolTraits::DEFAULT },
    }
}

impl Builtin {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Returns the built-in that `reference` names, ignoring any version or range suffix.
    pub fn from_reference(reference: &str) -> Option<Self> {
        reference.split('@').next()?.parse().ok()
    }

    pub fn traits(self) -> &'static ToolTraits {
        &TRAITS[self as usize]
    }

    /// Returns every version of the tool's contract, in ascending order. The slice is never empty.
    pub fn contracts(self) -> &'static [BuiltinContract] {
        static CONTRACTS: [OnceLock<Vec<BuiltinContract>>; Builtin::COUNT] =
            [const { OnceLock::new() }; Builtin::COUNT];
        CONTRACTS[self as usize].get_or_init(|| {
            let parse_contract = |&(version, source): &(&'static str, &'static str)| {
                BuiltinContract::parse(self, version, source).expect("a built-in contract is valid")
            };
            SOURCES[self as usize].iter().map(parse_contract).collect()
        })
    }

    /// Returns the contract for editors and the manual. A compiled step uses the contract that its FlowSpec pins.
    pub fn newest_contract(self) -> &'static BuiltinContract {
        self.contracts().last().expect("a built-in has at least one version")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_contract_is_found_by_its_reference() {
        for contract in Builtin::ALL.iter().flat_map(|builtin| builtin.contracts()) {
            assert_eq!(BuiltinContract::find_pinned(&contract.format_reference()).unwrap(), Some(contract));
        }
    }

    #[test]
    fn traits_agree_with_the_contracts() {
        for builtin in Builtin::ALL {
            let traits = builtin.traits();
            let exclusive_fields = traits.exclusive_fields.iter().flat_map(|(first, second)| [first, second]);
            for field in exclusive_fields.chain(traits.verbatim_fields) {
                assert!(builtin.newest_contract().get_input_schema(field).is_some(), "{builtin:?}: {field}");
            }
            for contract in builtin.contracts() {
                let has_default = contract.get_default("max_tokens").is_some();
                assert!(has_default || traits.model_usage != Some(ModelUsage::SingleRequest), "{builtin:?}");
            }
        }
    }
}

//! An expression parses or is rejected, prints as text that parses to the same, and evaluates without a panic.

#![no_main]

use weir_spec::{
    Value,
    expr::{self, EvalError, EvalScope, RootVariable, StepRef},
    value::Blob,
};

struct ConstantScope(Value);

impl EvalScope for ConstantScope {
    fn resolve_root(&self, _: RootVariable) -> Result<Value, EvalError> {
        Ok(self.0.clone())
    }

    fn resolve_step(&self, step: &StepRef) -> Option<Value> {
        (*step.id.text != *"skipped").then(|| self.0.clone())
    }

    fn load_blob(&self, _: &Blob) -> Result<Value, EvalError> {
        Err(EvalError::BlobNotLoaded)
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = expr::parse_interpolation(text, 0);
    let Ok(parsed) = expr::parse_expr(text) else { return };
    let printed = parsed.to_string();
    let round_tripped = expr::parse_expr(&printed).unwrap_or_else(|_| panic!("{printed:?} does not parse"));
    assert_eq!(round_tripped.to_string(), printed);
    let data = Value::parse(
        r#"{"n": -2.5, "big": 9007199254740993, "s": "é,b\n", "l": [1, "a", null, [2]], "o": {"k": true}}"#,
    );
    let _ = expr::evaluate_expr(&parsed, &ConstantScope(data.unwrap()));
});

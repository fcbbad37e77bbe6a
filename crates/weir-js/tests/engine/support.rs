use std::{fs, path::Path};

use serde_json::Value as Json;
use tempfile::TempDir;
use weir_js::definition::{self, EvaluatedDefinition, SpannedValue, SpannedValueKind};

pub(crate) const SDK_IMPORT: &str = "import { defineFlow, step, z } from 'weir';";

/// Creates a temporary directory, and writes `files` to its `package` subdirectory.
pub(crate) fn create_package_directory(files: &[(&str, &str)]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = directory.path().join("package").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    directory
}

pub(crate) fn load_test_definition(directory: &Path) -> EvaluatedDefinition {
    definition::load_definition(&directory.join("package"), "flow.ts", |path| fs::read_to_string(path)).unwrap()
}

pub(crate) fn to_json(data: &SpannedValue) -> Json {
    match &data.kind {
        SpannedValueKind::Null => Json::Null,
        SpannedValueKind::Bool(value) => (*value).into(),
        SpannedValueKind::Number(number) => serde_json::from_str(&number.to_string()).unwrap(),
        SpannedValueKind::String(text) => text.as_str().into(),
        SpannedValueKind::List(items) => items.iter().map(to_json).collect(),
        SpannedValueKind::Map(fields) => {
            fields.iter().map(|field| (field.key.clone(), to_json(&field.value))).collect()
        }
    }
}

pub(crate) fn call_js_function(code: &str, input: &Json) -> Json {
    let limits = weir_js::JsLimits { max_memory_bytes: 64 << 20, timeout: std::time::Duration::from_secs(60) };
    let result = weir_js::call_function(code, &input.to_string(), limits, Default::default(), |result| result);
    serde_json::from_str(&result.unwrap_or_else(|error| panic!("{error}\n{input}\n{code}"))).unwrap()
}

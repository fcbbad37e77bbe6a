//! Parsing, printing and evaluating expressions.

use fastrand::Rng;
use weir_spec::{
    Value,
    expr::{self, EvalError, EvalScope, Expr, ParseErrorKind, RootVariable, StepRef},
    value::Blob,
};

/// A scope in which every step's output is absent.
struct InputOnlyScope(Value);

impl EvalScope for InputOnlyScope {
    fn resolve_root(&self, root: RootVariable) -> Result<Value, EvalError> {
        Ok(if root == RootVariable::Run { Value::object([("cwd", "/home/me".into())]) } else { self.0.clone() })
    }

    fn resolve_step(&self, _: &StepRef) -> Option<Value> {
        None
    }

    fn load_blob(&self, _: &Blob) -> Result<Value, EvalError> {
        Err(EvalError::BlobNotLoaded)
    }
}

fn evaluate_to_string(source: &str) -> String {
    let inputs = InputOnlyScope(Value::parse(r#"{"id": 8123456789012345677, "none": null, "xs": [3, 1, 2]}"#).unwrap());
    match expr::evaluate_expr(&expr::parse_expr(source).unwrap(), &inputs) {
        Ok(value) => value.to_string(),
        Err(EvalError::Failed(failure)) => <&str>::from(failure.code).into(),
        Err(EvalError::StepOutputAbsent(_)) => "absent".into(),
        Err(_) => "missing".into(),
    }
}

#[test]
fn expressions_evaluate_to_expected_values() {
    let cases = [
        ("1 + 2 * 3 - 8 / 4 % 3", "5"),
        ("0.1 + 0.2", "0.30000000000000004"),
        ("6 / 2", "3"),
        ("1 / 0", "evaluation"),
        ("'a' + 'b'", r#""ab""#),
        ("[1] + [2] == [1.0, 2]", "true"),
        ("'a' + 1", "type_mismatch"),
        ("[false ?? 1, 0 ?? 1, '' ?? 1, null ?? 1]", r#"[false,0,"",1]"#),
        ("steps.a.output.v", "absent"),
        ("upper(steps.a.output.v) ?? 'x'", r#""x""#),
        ("false && steps.a.output.v", "false"),
        ("true ? 1 : steps.a.output.v", "1"),
        ("inputs.none.x", "missing"),
        ("inputs.none.x ?? 2", "2"),
        ("inputs.xs[-1]", "2"),
        ("inputs.xs[3]", "missing"),
        ("inputs.xs[3] ?? 0", "0"),
        ("map([[]], x => x[0]) ?? []", "evaluation"),
        ("map(['a', 'b'], (x, i) => x + string(i))", r#"["a0","b1"]"#),
        ("filter([7, 8, 9], (x, i) => any([0, 0], (y, j) => i == j + 1))", "[8,9]"),
        ("inputs.id", "8123456789012345677"),
        ("string(inputs.id)", r#""8123456789012345677""#),
        ("inputs.id == number('8123456789012345676')", "false"),
        ("inputs.id + 1", "evaluation"),
        ("[9007199254740992 + 1, -9007199254740992 - 1]", "[9007199254740993,-9007199254740993]"),
        ("9007199254740991 * 9007199254740991", "81129638414606663681390495662081"),
        ("9007199254740991 * 3 + 1", "evaluation"),
        ("[sum([9007199254740992, 1, -2]), sum([0.5, 1]), sum([])]", "[9007199254740991,1.5,0]"),
        ("number('123456789012345678901') / 7", "evaluation"),
        ("[number('+00123456789012345678901.'), number('-.5'), number('0.')]", "[123456789012345678901,-0.5,0]"),
        ("string(number('0.1234567890123456789'))", r#""0.1234567890123456789""#),
        ("[floor(number('0.99999999999999999999')), number('0.25000000000000000001') * 2]", "[0,0.5]"),
        ("sort(fromJSON('[1.00000000000000000001, 1, -1e-999, 0]'))", "[-1e-999,0,1,1.00000000000000000001]"),
        ("number('123456789012345678901') == number('123456789012345678902')", "false"),
        (r#"[fromJSON('{"b": 1, "a": 2}'), {b: 1, a: 2}]"#, r#"[{"b":1,"a":2},{"a":2,"b":1}]"#),
        (
            r#"map([fromJSON('{"b": 1, "a": 2}')], x => [keys(x), values(x), x == {a: 2, b: 1}])"#,
            r#"[[["a","b"],[2,1],true]]"#,
        ),
        ("[length('añ😀'), length([1]), length({})]", "[3,1,0]"),
        ("[contains('abc', 'b'), contains([1], 2), contains({a: 1}, 'a')]", "[true,false,true]"),
        ("[startsWith('ab', 'a'), endsWith('ab', 'a'), matches('v12', '^v\\\\d+$')]", "[true,false,true]"),
        ("join(split('a,b', ','), '-')", r#""a-b""#),
        ("split('añ', '')", r#"["a","ñ"]"#),
        ("lines('a\\r\\n\\nb\\n')", r#"["a","","b"]"#),
        ("replace(lower(trim(' A.A ')), '.', '$0')", r#""a$0a""#),
        ("[slice('añb', 1, -1), slice(inputs.xs, -2), slice([], 5, 1)]", r#"["ñ",[1,2],[]]"#),
        ("[keys({b: 1, a: 2}), values({b: 1, a: 2})]", r#"[["a","b"],[2,1]]"#),
        ("[range(3), range(2, 4), range(-1)]", "[[0,1,2],[2,3],[]]"),
        ("[round(2.5), round(-2.5), round(100 / 3, 1), round(1234, -2), round(1.5, 400)]", "[3,-3,33.3,1200,1.5]"),
        ("[sum(inputs.xs), min(inputs.xs), max(1, 5), floor(-1.5), max([]) ?? 0]", "[6,1,5,-2,0]"),
        ("sort(unique(flatten([[10, 9], [9]])))", "[9,10]"),
        ("sort([1, 'a'])", "type_mismatch"),
        ("compact([null, 0])", "[0]"),
        ("fromJSON(toJSON({a: [1]})).a", "[1]"),
        ("[number(' 007 '), number('1e3')]", "[7,1000]"),
        ("number('inf')", "evaluation"),
        ("urlencode('a b/ñ~')", r#""a%20b%2F%C3%B1~""#),
        ("[resolvePath('../x'), resolvePath('/y'), resolvePath('a', 'b')]", r#"["/home/x","/y","/home/me/b/a"]"#),
        ("[filter(inputs.xs, x => x > 1), any([], x => true), all([], x => false)]", "[[3,2],false,true]"),
        (
            "render('{{a}}|{{n}}|{{o}}|{{xs.length}}', {a: '<&>', n: null, o: {k: 1}, xs: [1, 2]})",
            r#""<&>||{\"k\":1}|2""#,
        ),
        // Handlebars 7 returns something else for each of these four, and `verify` evaluates stored runs again.
        ("render('{{#if a}}y{{else}}n{{/if}}', {a: {}})", r#""n""#),
        ("render('{{#with a}}y{{else}}n{{/with}}', {a: 0})", r#""n""#),
        ("render('{{len a}}', {a: 'é'})", r#""2""#),
        ("render('{{#each a}}{{@key}}|{{/each}}', {a: [1]})", r#""|""#),
        ("range(1e12)", "limit_exceeded"),
    ];
    for (source, expected) in cases {
        assert_eq!(evaluate_to_string(source), expected, "{source}");
    }
}

#[test]
fn equivalent_expressions_print_in_normal_form() {
    let cases = [
        ("(1.0+(2*inputs.a))", "1 + 2 * inputs.a"),
        ("inputs.a - (2 - 1)", "inputs.a - (2 - 1)"),
        ("item && (index && true)", "item && index && true"),
        ("default(inputs[\"a\"], \"it's\")", "inputs.a ?? 'it\\'s'"),
        ("steps['a-b'].output['c-d']", "steps.a-b.output['c-d']"),
        ("steps['a.b']['status']", "steps['a.b'].status"),
        ("inputs.a-1", "inputs.a - 1"),
        ("secrets.KEY", "secret:KEY"),
        ("{ 'b':1,a:1e21 }", "{a: 1e21, b: 1}"),
        ("(true ? 1 : 2) ? (3) : (false ? 4 : 5)", "(true ? 1 : 2) ? 3 : false ? 4 : 5"),
    ];
    for (source, expected) in cases {
        assert_eq!(expr::parse_expr(source).unwrap().to_string(), expected);
    }
}

fn generate_expression_source(rng: &mut Rng, depth: usize) -> String {
    const LEAF_EXPRESSIONS: [&str; 14] = [
        "0",
        "2.50",
        "1e300",
        "null",
        "true",
        "''",
        "'a\\'\\n}}'",
        "\"${{\"",
        "'$'",
        "inputs",
        "item",
        "steps.a-b.output",
        "steps['x.1'].status",
        "secret:K",
    ];
    const OPERATORS: [&str; 14] = ["??", "||", "&&", "==", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/", "%"];
    if depth == 0 || rng.u8(..6) == 0 {
        return LEAF_EXPRESSIONS[rng.usize(..LEAF_EXPRESSIONS.len())].into();
    }
    let [a, b, c] = [(); 3].map(|()| format!("({})", generate_expression_source(rng, depth - 1)));
    match rng.u8(..12) {
        0 => format!("!{a}"),
        1 => format!("-{a}"),
        2 => format!("{a} ? {b} : {c}"),
        3 => format!("{a}.name"),
        4 => format!("{a}[{b}]"),
        5 => format!("[{a}, {{k: {b}, 'a b': {c}}}]"),
        6 if rng.bool() => format!("map({a}, (x, i) => x + i + {b})"),
        6 => format!("map({a}, x => x + {b})"),
        7 => format!("default({a}, {b})"),
        _ => format!("{a} {} {b}", OPERATORS[rng.usize(..OPERATORS.len())]),
    }
}

#[test]
fn printing_and_parsing_round_trips() {
    for seed in 0..3_000 {
        let rng = &mut Rng::with_seed(seed);
        let tree = expr::parse_expr(&generate_expression_source(rng, 4)).unwrap();
        assert_eq!(expr::parse_expr(&tree.to_string()).unwrap(), tree, "seed {seed}: {tree}");

        let generate_segment = |rng: &mut Rng| {
            if rng.bool() {
                format!("${{{{ {} }}}}", generate_expression_source(rng, 1))
            } else {
                ["$${{", "a$ ", "{", "}}", " "][rng.usize(..5)].into()
            }
        };
        let interpolation =
            Expr::from_template(&(0..4).map(|_| generate_segment(rng)).collect::<String>().into()).unwrap();
        assert_eq!(
            Expr::from_template(&interpolation.to_template()).unwrap(),
            interpolation,
            "seed {seed}: {}",
            interpolation.to_template()
        );
    }
}

#[test]
fn deep_nesting_is_rejected_without_stack_overflow() {
    for source in [
        "(".repeat(100_000),
        "!".repeat(100_000),
        "[".repeat(100_000),
        "1+".repeat(100_000) + "1",
        "item".to_owned() + &".a".repeat(100_000),
    ] {
        assert_eq!(expr::parse_expr(&source).unwrap_err().kind, ParseErrorKind::DepthLimitExceeded, "{source:.10}");
    }
    assert!(expr::parse_expr(&("true && ".repeat(100_000) + "true")).is_ok(), "a chain's length adds no depth");
}

/// Any other name would print as a different expression.
#[test]
fn secret_name_must_be_an_environment_variable_name() {
    assert_eq!(weir_spec::expr::parse_expr("secrets['API_KEY2']").unwrap().to_string(), "secret:API_KEY2");
    for name in ["", "MY-KEY", "a.b", "KEY?", "KEY ?? inputs.x"] {
        let error = weir_spec::expr::parse_expr(&format!("secrets['{name}']")).unwrap_err();
        assert!(error.message.contains("cannot name a secret"), "{name}: {error}");
    }
}

#[test]
fn journal_format_1_sorts_and_rounds() {
    struct Format1Scope;

    impl EvalScope for Format1Scope {
        fn resolve_root(&self, _: RootVariable) -> Result<Value, EvalError> {
            Ok(Value::Null)
        }

        fn resolve_step(&self, _: &StepRef) -> Option<Value> {
            None
        }

        fn load_blob(&self, _: &Blob) -> Result<Value, EvalError> {
            Err(EvalError::BlobNotLoaded)
        }

        fn has_exact_values(&self) -> bool {
            false
        }
    }

    let source = r#"[fromJSON('{"b": 0.10000000000000000001, "a": 2}'), number('1.00000000000000000001'),
        9007199254740992 + 1, sum([9007199254740992, 1])]"#;
    let value = expr::evaluate_expr(&expr::parse_expr(source).unwrap(), &Format1Scope).unwrap();
    assert_eq!(value.to_string(), r#"[{"a":2,"b":0.1},1,9007199254740992,9007199254740992]"#);
}

#[test]
fn render_keeps_key_order_and_digits() {
    let data =
        r#"{"row": {"z": 123456789012345678901, "a": [0.1234567890123456789, null, "x"]}, "key": "z", "none": []}"#;
    let cases = [
        ("{{row}}", Some(r#"{"z":123456789012345678901,"a":[0.1234567890123456789,null,"x"]}"#)),
        (
            "{{row.a}} {{row.a.[0]}} {{row.a.length}}{{missing}}",
            Some("0.1234567890123456789,,x 0.1234567890123456789 3"),
        ),
        ("{{#each row}}{{@index}}{{@key}}{{../key}}{{#if @last}}.{{/if}}{{/each}}", Some("0zz1az.")),
        (
            "{{#each row as |v k|}}{{#if @first}}{{k}}={{v}}={{this}}{{/if}}{{/each}}",
            Some("z=123456789012345678901=123456789012345678901"),
        ),
        (
            "{{#each (lookup row 'a') as |v|}}{{v}};{{/each}}{{#each none}}x{{else}}y{{/each}}",
            Some("0.1234567890123456789;;x;y"),
        ),
        ("{{#with row}}{{lookup this ../key}}{{lookup a 7}}{{/with}}", Some("123456789012345678901")),
        ("{{#if (eq key 'z')}}{{gt row.a.length 2}}{{/if}}", Some("true")),
        ("{{#if (eq row.z 1)}}x{{/if}}", None),
    ];
    for (template, expected) in cases {
        let scope =
            InputOnlyScope(Value::object([("data", Value::parse(data).unwrap()), ("template", template.into())]));
        let result = expr::evaluate_expr(&expr::parse_expr("render(inputs.template, inputs.data)").unwrap(), &scope);
        assert_eq!(result.as_ref().ok().and_then(Value::as_str), expected, "{template}: {result:?}");
    }
}

//! `weir catalog`.

use serde_json::json;

use crate::support::TestDir;

#[test]
fn the_site_lists_each_flow_and_escapes_its_text() {
    const MARKUP: &str = "<script>alert(1)</script>";
    let test_dir = TestDir::new();
    test_dir.run_ok(&["new", "shout", "--template", "linear"]);
    let readme = format!(
        "{}\n{MARKUP}\n\nInline <img src=x onerror=alert(1)> [bad](javascript:alert(1)) [good](https://example.com/) ![pixel](https://example.com/p.png)\n",
        test_dir.read("shout/README.md")
    );
    test_dir.write("shout/README.md", readme).replace_text("shout/flow.yaml", "The text to shout.", MARKUP);
    test_dir.edit_json("shout/package.json", |package| {
        package["description"] = MARKUP.into();
        package["repository"] = "javascript:alert(1)".into();
        package["relay"]["tags"] = json!([MARKUP]);
        package["relay"]["estimatedCostUsd"] = json!({"min": 0.1, "max": 0.5});
    });
    for (name, version) in [("shout", "1.0.0"), ("shout", "1.0.1"), ("index", "1.0.0")] {
        test_dir.publish_package(name, version).assert_exit_code(0);
    }
    test_dir
        .remove("registry/packages/index")
        .run_ok(&["catalog", "--registry", "registry"])
        .assert_stderr_contains("index@1.0.0 cannot be downloaded");

    let list = test_dir.read("registry/index.html");
    let page = test_dir.read("registry/flows/shout.html");
    for expected in ["type=\"search\"", "href=\"flows/shout.html\"", "href=\"flows/index.html\""] {
        assert!(list.contains(expected), "{expected} in {list}");
    }
    let expected_fragments = [
        "weir install shout@1.0.1 --registry",
        "1.0.1, 1.0.0",
        "$0.10 to $0.50",
        "host:write",
        "<code>text</code>",
        "data-step=\"count\"",
        "<h2>What it does</h2>",
        "<p>&lt;script&gt;alert(1)&lt;/script&gt;",
        "<a href=\"https://example.com/\">good</a>",
    ];
    for expected in expected_fragments {
        assert!(page.contains(expected), "{expected} in {page}");
    }
    for forbidden in [MARKUP, "<img", "javascript:", test_dir.path().to_str().unwrap()] {
        assert!(!page.contains(forbidden) && !list.contains(forbidden), "{forbidden}");
    }
    test_dir.run_ok(&["catalog", "--registry", "registry", "--out", "site", "--url", "https://example.com/flows"]);
    assert!(test_dir.read("site/flows/shout.html").contains("--registry https://example.com/flows"));
}

//! The pages, in a real browser.

use serde_json::json;

use super::chromium::Chromium;
use crate::support::{MockServer, PageClient, TestDir, build_response, wait_for};

const FLOW: &str = r#"
name: greet
inputs: { who: string, loud: { type: boolean, default: true } }
steps:
  - { id: draft, use: script, with: { shell: 'until test -e drafted; do sleep 0.05; done' } }
  - { id: aside, use: script, with: { shell: 'until test -e aside; do sleep 0.05; done' } }
  - { id: ok, use: approve, needs: [draft], with: { message: 'Greet ${{ inputs.who }}?' } }
  - id: write
    use: script
    artifact: greeting.html
    with: { run: [printf, '<script>document.title=1</script>%s %s %s', --, '${{ inputs.who }}', '${{ steps.ok.output.note }}'] }
"#;

#[test]
fn a_run_is_started_watched_approved_and_its_artifact_saved() {
    let test_dir = TestDir::with_flow(FLOW);
    let Some(mut browser) = Chromium::start(test_dir.path()) else { return };
    let pages = PageClient::start_server(&test_dir);
    browser.navigate_to(&format!("{}/?token={}", pages.server.url, pages.token));
    browser.click_element("nav a[href$='/tools']");
    browser.click_element("a[href$='/try/greet']");
    browser.type_text("[name='slot.who']", "<i>Ada</i>");
    browser.click_element("#try button");

    browser.evaluate_on_element(".graph .running [data-step=draft]", "window.isSamePage = true");
    test_dir.write("drafted", "");
    assert_eq!(browser.evaluate_on_element(".wait .message", "element.textContent"), "Greet <i>Ada</i>?");
    browser.type_text("[name=note]", "go ahead");
    test_dir.write("aside", "");
    let page_state = browser
        .evaluate_on_element(".graph .succeeded [data-step=aside]", "[isSamePage, document.activeElement.value]");
    assert_eq!(
        page_state,
        json!([true, "go ahead"]),
        "the page updates without a reload, and preserves the focused input"
    );

    browser.press_tab_and_enter();
    browser.evaluate_on_element("#state.completed", "true");
    browser.click_element(".files a");
    let saved = wait_for("the artifact is saved", || {
        Some(test_dir.read("downloads/greeting.html")).filter(|text| !text.is_empty())
    });
    assert_eq!(saved, "<script>document.title=1</script>-- <i>Ada</i> go ahead");
    browser.click_element("[data-step=ok]");
    assert!(
        browser.evaluate_on_element("#step", "element.textContent").as_str().unwrap().contains("answered by operator")
    );

    let run = browser.evaluate_script("location.href");
    browser.send_command(
        "Emulation.setDeviceMetricsOverride",
        json!({"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": true}),
    );
    for (url, selector) in [
        ("/runs", ".runs"),
        ("/inbox", ".empty"),
        ("/try/greet", "#try"),
        (&run.as_str().unwrap()[pages.server.url.len()..], "#step"),
    ] {
        browser.navigate_to(&format!("{}{url}", pages.server.url));
        assert_eq!(
            browser.evaluate_on_element(selector, "document.documentElement.scrollWidth"),
            360,
            "{url} must not overflow a 360-pixel viewport"
        );
    }
    assert_eq!(json!(browser.errors), json!([]));
}

const THREE_APPROVALS_FLOW: &str = "steps:
  - { id: a, use: approve, with: { message: First? } }
  - { id: b, use: approve, with: { message: Second? } }
  - { id: c, use: approve, needs: [a], with: { message: Third? } }";

fn list_open_waits(test_dir: &TestDir) -> Vec<String> {
    let waits = test_dir.run_json(&["show"], 0)["waits"].take();
    waits.as_array().unwrap().iter().map(|wait| wait["id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn another_port_receives_nothing_of_the_session_and_plain_links_still_open() {
    for start_pages in [PageClient::start_ui, PageClient::start_server] {
        let test_dir = TestDir::with_flow(THREE_APPROVALS_FLOW);
        let Some(mut browser) = Chromium::start(test_dir.path()) else { return };
        let run_id = test_dir.run_flow(&[]).run_id().to_owned();
        let pages = start_pages(&test_dir);
        let run_url = format!("{}/runs/{run_id}", pages.server.url);
        let other_page = format!("<a id=back href='{run_url}?step=b'>Back</a>");
        let other_server =
            MockServer::start(move |_| build_response(200, &[("content-type", "text/html")], &*other_page));
        browser.navigate_to(&format!("{run_url}?token={}", pages.token));
        for path in ["/", "/runs", "/ui/", "/ui/0123/runs"] {
            browser.evaluate_on_element("#state.parked", &format!("location.href = '{}{path}'", other_server.url));
            browser.click_element("#back");
            browser.evaluate_on_element("#step", "true");
        }
        assert!(other_server.request_count() >= 4);
        for request in other_server.requests() {
            assert_eq!(request.header("cookie"), None, "{}", request.uri);
            assert!(request.header("referer").is_none_or(|referer| referer.starts_with(&other_server.url)));
        }

        browser.click_element("form[action$='/logout'] button");
        browser.evaluate_on_element("[name=token]", "true");
        browser.navigate_to(&run_url);
        browser.evaluate_on_element(&format!("[name=next][value$='{run_id}']"), "true");
        browser.type_text("[name=token]", &pages.token);
        browser.click_element("button.primary");
        browser.evaluate_on_element("#state.parked", "true");
        assert_eq!(json!(browser.errors), json!([]));
    }
}

#[test]
fn repeated_clicks_answer_one_request_whose_card_stays_in_place() {
    for is_inbox in [true, false] {
        let test_dir = TestDir::with_flow(THREE_APPROVALS_FLOW);
        let Some(mut browser) = Chromium::start(test_dir.path()) else { return };
        let run_path = format!("/runs/{}", test_dir.run_flow(&[]).run_id());
        let pages = PageClient::start_ui(&test_dir);
        let path = if is_inbox { "/inbox" } else { &run_path };
        browser.navigate_to(&format!("{}{path}?token={}", pages.server.url, pages.token));
        let [first, second] = ["a", "b"].map(|id| browser.get_element_center(&format!(".wait[id$='-{id}'] .primary")));
        browser.click_position(first, 1);
        browser.click_position(first, 2);
        assert_eq!(
            browser.evaluate_on_element(".wait[id$='-a'] .decision", "element.textContent"),
            "Approved by tester"
        );
        browser.evaluate_on_element(".wait[id$='-c']", "true");
        assert_eq!(browser.get_element_center(".wait[id$='-b'] .primary"), second);
        browser.click_position(first, 1);
        // This click's answer is recorded after any that the earlier clicks sent.
        browser.click_element(".wait[id$='-c'] .primary");
        browser.evaluate_on_element(".wait[id$='-c'] .decision", "true");
        assert_eq!(list_open_waits(&test_dir), ["b"]);
        assert_eq!(json!(browser.errors), json!([]));
    }
}

#[test]
fn a_live_update_puts_no_other_button_under_the_pointer() {
    let test_dir = TestDir::with_flow(
        "steps:
  - { id: a, use: approve, with: { message: First? } }
  - { id: b, use: approve, needs: [a], with: { message: Second? } }
  - { id: c, use: approve, needs: [b], with: { message: Third? } }",
    );
    let Some(mut browser) = Chromium::start(test_dir.path()) else { return };
    let run_id = test_dir.run_flow(&[]).run_id().to_owned();
    let pages = PageClient::start_ui(&test_dir);
    let viewport = json!({"width": 1000, "height": 1200, "deviceScaleFactor": 1, "mobile": false});
    browser.send_command("Emulation.setDeviceMetricsOverride", viewport);
    browser.navigate_to(&format!("{}/runs/{run_id}?token={}", pages.server.url, pages.token));
    let mut answer_elsewhere = |answered_id: &str, next_id: &str, get_pointer: &dyn Fn(&mut Chromium) -> [f64; 2]| {
        let [x, y] = get_pointer(&mut browser);
        browser.move_pointer([x, y]);
        test_dir.run_weir(&["answer", &run_id, "--yes"]).assert_exit_code(75);
        browser.evaluate_on_element(&format!(".wait[id$='-{answered_id}'] .decision"), "true");
        let is_on_button = format!("document.elementFromPoint({x}, {y}).matches('button')");
        assert_eq!(browser.evaluate_on_element(&format!(".wait[id$='-{next_id}']"), &is_on_button), false);
    };
    answer_elsewhere("a", "b", &|browser| browser.get_element_center(".wait .primary"));
    // The pointer rests where the third card's button would appear.
    answer_elsewhere("b", "c", &|browser| {
        let [[_, first_y], [x, second_y]] =
            ["a", "b"].map(|id| browser.get_element_center(&format!(".wait[id$='-{id}'] .primary")));
        [x, 2.0 * second_y - first_y]
    });
}

#[test]
fn an_invalid_answer_shows_its_error_and_can_be_corrected() {
    let test_dir = TestDir::with_flow(
        "steps: [{ id: q, use: ask, with: { questions: [{ id: regions, label: Regions, kind: multiselect, options: [eu] }] } }]
output: ${{ steps.q.output }}",
    );
    let Some(mut browser) = Chromium::start(test_dir.path()) else { return };
    test_dir.run_flow(&[]);
    let pages = PageClient::start_ui(&test_dir);
    browser.navigate_to(&format!("{}/inbox?token={}", pages.server.url, pages.token));
    browser.click_element(".wait .primary");
    assert!(browser.evaluate_on_element(".wait .alert", "element.textContent").as_str().unwrap().contains("regions"));
    browser.click_element("[type=checkbox]");
    browser.click_element(".wait .primary");
    assert_eq!(browser.evaluate_on_element(".decision", "element.textContent"), "Answered by tester");
    assert_eq!(test_dir.run_json(&["show"], 0)["output"], json!({"regions": ["eu"]}));
}

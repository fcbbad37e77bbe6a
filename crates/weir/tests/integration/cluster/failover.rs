//! Runs two servers and two workers, and kills one of each while a large run is in progress.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::support::{
    EffectService, TemporalServer, TestDir, TestServer, extract_run_id, is_alive, parse_env_or_default, send_expect_ok,
    start_worker, wait_until_async,
};

const FLOW: &str = r#"inputs: { count: integer }
steps:
  - { id: big, use: script, artifact: big.txt, with: { run: [sh, -c, 'head -c 5000000 /dev/zero | tr "\0" x'] } }
  - { id: approval, use: approve, needs: [big], with: { message: Go? } }
  - { id: each, POST(each/${{ item }}), foreach: '${{ range(inputs.count) }}', concurrency: 5000, needs: [big], idempotent: true }
  - id: charge
    use: script
    needs: [big]
    with: { run: [sh, -c, 'echo $$ > charge.pid; test -e "$0" || exec sleep 600', 'MARKER_PATH'] }
  - id: size
    use: script
    needs: [approval, each, charge]
    with: { run: [sh, -c, 'wc -c < "$0/artifacts/big.txt"', '${{ run.dir }}'] }
output:
  in_file: ${{ steps.size.output.stdout }}
  in_value: ${{ length(steps.big.output.stdout) }}
  last: ${{ steps.each.output[inputs.count - 1].text }}
"#;

#[tokio::test(flavor = "multi_thread")]
async fn a_run_survives_the_loss_of_a_server_and_a_worker() {
    let Some(temporal) = TemporalServer::start() else { return };
    let service = EffectService::start();
    let item_count = parse_env_or_default("WEIR_ELEMENTS", 5_000) as usize;
    let marker_dir = TestDir::new();
    let flow = FLOW.replace("MARKER_PATH", marker_dir.path().join("allowed").to_str().unwrap());
    let server_dirs = [(); 2].map(|()| temporal.configure_test_dir(service.create_test_dir(&flow)));
    let worker_dirs = [(); 2].map(|()| temporal.configure_test_dir(TestDir::new()));
    let [mut killed_server, server] = server_dirs.each_ref().map(TestServer::start);
    let mut workers = worker_dirs.each_ref().map(start_worker);

    let input = json!({"count": item_count});
    let run_id = extract_run_id(&send_expect_ok(killed_server.build_call("k", &input, 0)).await.unwrap()).to_owned();
    let find_charging_worker = || worker_dirs.iter().position(|test_dir| test_dir.read("charge.pid").ends_with('\n'));
    wait_until_async("a fifth of the items have started", async || {
        service.effect_count() >= item_count / 5 && find_charging_worker().is_some()
    })
    .await;
    let killed_index = find_charging_worker().unwrap();
    killed_server.process.kill();
    workers[killed_index].kill();
    assert!(service.effect_count() < item_count, "every item started before the kill");
    wait_until_async("the killed worker's child exits", async || {
        !is_alive(&worker_dirs[killed_index].read("charge.pid"))
    })
    .await;

    assert_eq!(extract_run_id(&send_expect_ok(server.build_call("k", &input, 0)).await.unwrap()), run_id);
    let open_waits = server.wait_for_open_waits(&run_id, 2).await;
    assert_eq!([&open_waits[0]["kind"], &open_waits[1]["kind"]], ["approve", "outcome_unknown"]);
    assert_eq!(
        worker_dirs[1 - killed_index].read("charge.pid"),
        "",
        "a non-idempotent step was retried without confirmation"
    );
    marker_dir.write("allowed", "");
    for wait in &open_waits {
        send_expect_ok(server.build_answer(&run_id, wait["id"].as_str().unwrap(), true)).await.unwrap();
    }

    let events = server.follow_events(&run_id).await;
    let receipt = server.fetch_run(&run_id, "").await;
    let result = json!({"in_file": "5000000\n", "in_value": 5_000_000, "last": format!("each/{}", item_count - 1)});
    assert_eq!(receipt["terminal"]["result"], result, "{receipt}");
    let completed_steps: Vec<_> = events.iter().filter_map(|event| event["step_id"].as_str()).collect();
    assert_eq!((completed_steps.len(), BTreeSet::from_iter(&completed_steps).len()), (item_count + 5, item_count + 5));
    let new_server = TestServer::start(&server_dirs[0]);
    assert_eq!(new_server.follow_events(&run_id).await, events, "an event was missed, or received twice");
    let digest = &receipt["terminal"]["evidence"]["journal_digest"];
    assert_eq!(&server_dirs[0].run_json(&["verify", &run_id], 0)["journal_digest"], digest);

    // An item is called again only if the journal records an interruption, and then with the same idempotency key.
    let steps = &server_dirs[0].run_json(&["show", &run_id], 0)["steps"];
    let mut calls: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for effect in service.effects().iter() {
        calls.entry(effect.path.clone()).or_default().push(effect.idempotency_key.clone());
    }
    assert_eq!(calls.len(), item_count);
    for (path, keys) in calls {
        let attempts = steps[format!("each[{}]", &path["each/".len()..])]["attempts"].as_u64().unwrap();
        assert!(keys.len() as u64 <= attempts && keys.iter().all(|key| *key == keys[0]), "{path}: {keys:?}");
    }
    assert_eq!([&steps["big"]["attempts"], &steps["charge"]["attempts"]], [1, 2]);
    assert!(temporal.replay_histories(&run_id).await.len() > 1 || item_count < 5_000, "the run never continued as new");
}

//! Troubles that last, and the files for Prometheus and Grafana.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use support::Transport::Tcp;
use support::{Process, wait_until};

use crate::admin_support::{json, run, text};
use crate::config_support::serve;
use crate::observe::{get, http, metrics_after_some_calls, metrics_port};

const ALERTS: &str = include_str!("../../config/monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../config/monitoring/grafana.json");

#[test]
fn top_status_health_and_the_metrics_tell_each_trouble_while_it_lasts() {
    const WELL: &str = "metrics = '127.0.0.1:0'\n\
                        [[export]]\nmemory = '256KiB'\nmount_as = '/m'\nsquash = 'none'\n";
    let (site, server) = serve(WELL);
    let port = metrics_port(&server);
    let expect = |trouble: Option<(&str, &str)>| {
        let (kind, metric) = trouble.unzip();
        for args in [&["status", "--json"][..], &["top", "--json", "--interval", "100ms"]] {
            let report: Value = text(&server, args).parse().unwrap();
            let kinds = report["findings"].as_array().unwrap().iter().map(|it| it["kind"].as_str());
            // A busy machine may add findings about speed.
            let kinds =
                kinds.flatten().filter(|kind| !["busy_processors", "slow_disk"].contains(kind));
            assert_eq!(Vec::from_iter(kinds), kind.as_slice(), "{args:?}");
        }
        let health = http(port, "GET /health HTTP/1.1\r\n\r\n");
        let (status, body) = kind.map_or(("200", "ok"), |kind| ("503", kind));
        assert!(health.contains(status) && health.contains(&format!("\r\n\r\n{body}")), "{health}");
        assert_eq!(get(port, "/ready"), "ok\n");
        let metrics = get(port, "/metrics");
        let raised = metrics.lines().filter(|line| line.ends_with(" 1")).filter_map(|line| {
            let all = [
                "export_full",
                "export_withheld",
                "export_stuck",
                "export_failed",
                "reload_failed",
                "failing_state_folders",
            ];
            all.into_iter().find(|name| line.starts_with(&format!("pacenfs_{name}")))
        });
        assert_eq!(Vec::from_iter(raised), metric.as_slice());
    };
    let reload = |text: &str| {
        site.write(text);
        run(&server, &["reload"]).code
    };

    let client = server.client(Tcp);
    let root = client.mount("/m").unwrap();
    let (file, mut offsets) = (client.create(root, "file").unwrap(), (0..).step_by(4096));
    wait_until("it is full", || client.write(file, offsets.next().unwrap(), [1; 4096]).is_err());
    expect(Some(("disk_full", "export_full")));
    client.remove(root, "file").unwrap();
    assert_eq!(reload("nonsense"), 1);
    expect(Some(("reload_failed", "reload_failed")));
    assert_eq!(reload(&format!("{WELL}[[export]]\npath = 'a'\nmount_point = true")), 0);
    expect(Some(("withheld", "export_withheld")));
    assert_eq!(reload(WELL), 0);
    expect(None);

    assert_eq!(reload(&format!("{WELL}[[export]]\npath = 'b'\nmount_as = '/b'")), 0);
    let becomes = |state| wait_until(state, || json(&server, "exports")[1]["state"] == state);
    fs::rename(site.path("b"), site.path("away")).unwrap();
    becomes("failed");
    expect(Some(("export_failed", "export_failed")));
    assert!(text(&server, &["exports"]).contains("/b has failed: "));
    fs::rename(site.path("away"), site.path("b")).unwrap();
    becomes("serving");
    expect(None);

    for folder in fs::read_dir(server.state_home().join("pacenfs")).unwrap() {
        fs::create_dir(folder.unwrap().path().join("mounts.new")).unwrap();
    }
    client.mount("/b").unwrap();
    wait_until("it is told", || json(&server, "status")["findings"] != json!([]));
    expect(Some(("state_dir", "failing_state_folders")));
}

#[test]
fn the_alerts_and_the_dashboard_use_only_metrics_that_have_samples() {
    let metrics = metrics_after_some_calls();
    let served = Vec::from_iter(metrics.lines().filter_map(|line| line.split(['{', ' ']).next()));
    for text in [ALERTS, DASHBOARD] {
        let words = text.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
        let used = Vec::from_iter(words.filter(|word| word.starts_with("pacenfs_")));
        let unknown = Vec::from_iter(used.iter().filter(|name| !served.contains(name)));
        assert!(used.len() > 10 && unknown.is_empty(), "{unknown:?}");
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_alerts_and_the_dashboards_queries() {
    let (dir, dashboard) = (tempfile::tempdir().unwrap(), DASHBOARD.parse::<Value>().unwrap());
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let rule = |target: &Value| {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
        json!({ "record": "query", "expr": query })
    };
    let rules = Value::from_iter(panels.flat_map(|it| it["targets"].as_array().unwrap()).map(rule));
    let queries = json!({ "groups": [{ "name": "dashboard", "rules": rules }] }).to_string();
    let cases = include_str!("alerts-test.yml");
    for (name, text) in [("alerts.yml", ALERTS), ("queries.yml", &queries), ("cases.yml", cases)] {
        fs::write(dir.path().join(name), text).unwrap();
    }
    for args in
        ["check rules alerts.yml", "check rules --lint=none queries.yml", "test rules cases.yml"]
    {
        let mut promtool = Command::new("promtool");
        promtool.args(args.split(' ')).current_dir(dir.path());
        assert!(Process::spawn(promtool).wait().success(), "{args}");
    }
}

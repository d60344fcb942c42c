//! The scenarios of `pacenfs bench`, scaled far down: that they run and report, not how fast.

use pacenfs::store::MemoryStore;
use serde_json::Value;
use support::TestServer;
use tempfile::TempDir;

use crate::bench::{assert_fails, output, report, url};

fn labels(part: &Value) -> Vec<&str> {
    part["runs"].as_array().unwrap().iter().map(|run| run["label"].as_str().unwrap()).collect()
}

/// Runs a scenario, and checks that each part has both variants and measured marks.
#[track_caller]
fn parts_of(args: &str) -> Vec<Value> {
    let parts = report(args)["parts"].as_array().unwrap().clone();
    for part in &parts {
        for variant in ["off", "on"] {
            assert!(labels(part).iter().any(|label| label.split(',').next() == Some(variant)));
        }
        let marks = part["marks"].as_array().unwrap();
        assert!(marks.iter().any(|mark| mark["measured"].is_number()), "{part}");
    }
    parts
}

#[test]
fn burst_shows_each_half_cure_and_counts_the_opening_volley_apart() {
    let part = &parts_of("--scenario burst --part 8x32k --scale 0.01")[0];
    assert_eq!(labels(part), ["off", "off-large-buffer", "queues-only", "on", "on-small-buffer"]);
    assert!(part["store"].as_str().unwrap().starts_with("a model of"));
    let on = &part["runs"][3];
    assert!(on["figures"]["opening_drops"].is_number() && on["figures"]["later_drops"].is_number());
    assert!(on["bystanders"]["light"]["procedures"]["GETATTR"]["calls"].as_u64().unwrap() > 0);
}

#[test]
fn the_stalling_store_holds_its_reader_up() {
    let part = &parts_of("resend --part stalls --scale 0.04")[0];
    assert!(
        part["runs"][1]["bytes"] == 256 * 8192 && part["runs"][1]["seconds"].as_f64() > Some(0.1)
    );
    assert!(part["runs"][0]["figures"]["resends_at_the_store"].is_number());
}

#[test]
fn the_slow_link_takes_its_time() {
    let part = &parts_of("resend --part small-buffer --scale 0.005")[0];
    assert!(part["runs"][1]["seconds"].as_f64() > Some(30.0 * 8192.0 * 8.0 / 100e6));
}

#[test]
fn stuck_hangs_calls_in_the_store_and_judges_both_neighbours() {
    let parts = parts_of("stuck --scale 0.02");
    assert_eq!(parts.len(), 3);
    for part in parts {
        assert_eq!(part["marks"].as_array().unwrap().len(), 4);
        for run in part["runs"].as_array().unwrap() {
            assert!(run["bystanders"]["stuck"]["sent"].as_u64() > Some(0), "{run}");
            assert!(run["figures"]["hung_in_store"].is_number(), "{run}");
            assert!(run["calls"].as_u64() > Some(0) && run["errors"] == 0, "{run}");
        }
    }
    assert_fails("stuck nfs://127.0.0.1:1/export", 2, "cannot go with a URL");
}

#[test]
fn every_other_scenario_runs_all_its_parts() {
    for (scenario, parts) in [
        ("database", 2),
        ("writers", 4),
        ("commit", 3),
        ("fairness --part tcp,reads", 2),
        ("flood", 2),
        ("overhead", 4),
    ] {
        assert_eq!(parts_of(&format!("{scenario} --scale 0.005")).len(), parts, "{scenario}");
    }
}

#[test]
fn tls_is_compared_with_clear_calls_and_its_records_are_counted() {
    assert_eq!(parts_of("tls --part read,write,getattr --scale 0.005").len(), 3);
    let report = report("tls --part records --scale 0.001 --strict");
    assert!(report["parts"][0]["marks"][0]["measured"].as_f64() > Some(16_777.0), "{report}");
    assert_fails("tls nfs://127.0.0.1:1/export", 2, "cannot go with a URL");
}

#[test]
fn a_missed_mark_is_shown_and_fails_only_a_strict_run() {
    // So few writes cannot fill the duplicate request cache.
    let args = "database --part memory --variant on --scale 0.001";
    let text = output(args);
    assert!(
        text.lines()
            .any(|line| line.contains("MISSED") && line.contains("evicted: 0 (at least 1)"))
    );
    assert!(!text.contains("off,"));
    assert_fails(&format!("{args} --strict"), 1, "not every pass mark holds");
}

#[test]
fn against_the_users_server_a_scenario_runs_once_and_judges_nothing() {
    let server = TestServer::of(MemoryStore::new(1 << 26));
    let report = report(&format!("commit {} --part ranged --scale 0.01", url(server.addr())));
    assert_eq!(labels(&report["parts"][0]), ["server"]);
    assert_eq!(report["parts"][0]["marks"], serde_json::json!([]));
}

#[test]
fn a_plot_has_off_beside_on_and_says_that_the_disk_is_a_model() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("commit.svg");
    output(&format!("commit --part ranged --scale 0.02 --plot {}", path.display()));
    let svg = std::fs::read_to_string(&path).unwrap();
    let darkest_writes = r##"<polygon opacity="1" fill="#0072B2" points=""##;
    for text in [">off: ", ">on: ", ">WRITE<", ">COMMIT<", "a model of a slow disk", darkest_writes]
    {
        assert!(svg.contains(text), "{text}");
    }
    assert!(svg.starts_with("<svg ") && svg.len() < 150_000);
    assert_fails(
        &format!("commit --plot {}/missing/x.svg", dir.path().display()),
        1,
        "cannot write",
    );
}

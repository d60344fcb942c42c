use super::*;
use crate::metrics::Figures;
use crate::metrics::snapshot::{DrcTable, StuckExport, StuckFile, Times};

const MIB: f64 = 1_048_576.0;

fn procedure(name: &str, calls: u64, queue: f64, service: f64) -> Procedure {
    let times = |mean: f64| Times { buckets: vec![(None, calls)], sum: mean * calls as f64 };
    let (queue, service) = (times(queue), times(service));
    Procedure {
        program: "nfs".into(),
        name: name.into(),
        calls,
        queue,
        service,
        ..Procedure::default()
    }
}

/// One second of a busy server that is well, changed by `edit`.
fn second(edit: impl FnOnce(&mut Snapshot)) -> Snapshot {
    let figures = Figures {
        uptime_seconds: 1.0,
        cpu_seconds: 1.0,
        processors: 2.0,
        udp_socket_buffer_bytes: 16.0 * MIB,
        udp_socket_buffer_wanted_bytes: 16.0 * MIB,
        drc_entries: 262_144.0,
        ..Figures::default()
    };
    let mut lookup = procedure("LOOKUP", 500_000, 1e-6, 2e-6);
    lookup.errors.insert("NOENT".into(), 100_000);
    let procedures = vec![lookup, procedure("COMMIT", 3, 0.0, 0.03)];
    let mut change = Snapshot { figures, procedures, ..Snapshot::default() };
    edit(&mut change);
    change
}

#[track_caller]
fn assert_finds(edit: impl FnOnce(&mut Snapshot), kind: &str, words: &str) {
    let findings = diagnose(&second(|_| {}), &second(edit));
    let is_expected =
        matches!(&findings[..], [only] if only.kind == kind && only.text.contains(words));
    assert!(is_expected, "{findings:?}");
}

fn evicting(table: &str, age: f64) -> impl FnOnce(&mut Snapshot) {
    let evictions =
        DrcTable { evictions: 10, eviction_age_seconds: 10.0 * age, ..DrcTable::default() };
    move |change| change.drc = [(table.to_owned(), evictions)].into()
}

#[test]
fn missing_names_a_few_slow_commits_and_harmless_evictions_are_not_trouble() {
    for change in
        [second(|_| {}), second(evicting("writes", 2.0)), second(evicting("changes", 61.0))]
    {
        assert_eq!(diagnose(&second(|_| {}), &change), []);
    }
}

#[test]
fn calls_that_keep_waiting_on_the_store_blame_the_disk_and_not_the_queue() {
    let slow = |change: &mut Snapshot| change.procedures.push(procedure("READ", 400, 0.2, 0.04));
    assert_finds(slow, "slow_disk", "The disk is the limit: a READ waits 40 ms");
    assert_finds(|change| change.figures.writes_slowed = 9.0, "slow_disk", "--dirty-limit");
}

#[test]
fn a_call_is_stuck_only_if_it_was_running_all_through_the_interval() {
    let waiting = || {
        second(|change| {
            change.procedures[1] = Procedure { running: 4, ..procedure("COMMIT", 0, 0.0, 0.0) }
        })
    };
    assert_eq!(diagnose(&second(|_| {}), &waiting()), []);
    let findings = diagnose(&waiting(), &waiting());
    assert_eq!(
        findings[0].text,
        "The disk is the limit: it has finished no COMMIT in 1 s, with 4 waiting."
    );
}

#[test]
fn busy_processors_are_not_taken_for_a_slow_disk() {
    let busy = |change: &mut Snapshot| {
        change.figures.cpu_seconds = 1.9;
        change.procedures.push(procedure("WRITE", 9000, 0.02, 0.004));
    };
    assert_finds(busy, "busy_processors", "1.9 of 2");
}

#[test]
fn a_long_queue_before_a_quick_store_points_at_the_limits() {
    assert_finds(
        |change| change.procedures.push(procedure("READ", 100, 0.5, 1e-5)),
        "long_queue",
        "ceiling",
    );
}

#[test]
fn drops_get_the_remedy_that_fits_the_buffer() {
    let cases = [
        (212_992.0, 16.0 * MIB, "raise net.core.rmem_max to 16777216"),
        (16.0 * MIB, 16.0 * MIB, "raise --socket-buffer and net.core.rmem_max to 33554432"),
        (106_496.0, 0.0, "--pacing adaptive"),
    ];
    for (granted, wanted, remedy) in cases {
        let dropping = |Snapshot { figures, .. }: &mut Snapshot| {
            figures.udp_socket_drops = 7.0;
            (figures.udp_socket_buffer_bytes, figures.udp_socket_buffer_wanted_bytes) =
                (granted, wanted);
        };
        assert_finds(dropping, "socket_drops", remedy);
    }
}

#[test]
fn a_cache_that_forgets_too_soon_gets_a_size_that_lasts_and_is_allowed() {
    assert_finds(evicting("changes", 30.0), "drc_forgets", "--drc-entries to 2097152");
    assert_finds(evicting("changes", 0.0), "drc_forgets", "--drc-entries to 16777216");
}

#[test]
fn a_failed_sync_is_still_told_after_its_interval() {
    let failed = second(|change| change.figures.verifier_changes = 1.0);
    assert_eq!(diagnose(&failed, &second(|_| {}))[0].kind, "failed_sync");
    assert_finds(|change| *change = failed, "failed_sync", "1 since the start");
}

#[test]
fn errors_that_are_the_servers_to_mend_are_named() {
    for (status, kind) in [("NOSPC", "disk_full"), ("IO", "io_errors"), ("STALE", "stale_handles")]
    {
        let failing =
            |change: &mut Snapshot| change.procedures[1].errors = [(status.into(), 2)].into();
        assert_finds(failing, kind, &format!("2 COMMIT got {status}"));
    }
}

#[test]
fn resends_count_from_one_call_in_a_hundred() {
    assert_eq!(
        diagnose(&second(|_| {}), &second(|change| change.figures.udp_lost_replies = 5000.0)),
        []
    );
    assert_finds(|change| change.figures.udp_lost_replies = 5001.0, "resends", "5001 calls again");
}

#[test]
fn whatever_is_turned_away_is_counted_with_a_remedy() {
    assert_finds(|change| change.figures.udp_shed_calls = 3.0, "shed_calls", "--udp-client-calls");
    assert_finds(|change| change.figures.denied_calls = 3.0, "denied_calls", "3 calls");
    assert_finds(
        |change| change.figures.tcp_refused_connections = 2.0,
        "refused_connections",
        "--tcp-connections",
    );
    assert_finds(|change| change.procedures[0].program = "mount".into(), "refused_mounts", "log");
}

#[test]
fn a_stuck_export_is_named_with_its_files() {
    let stuck = |file_count: usize| {
        let file = |inode| StuckFile { inode, calls: 8, seconds: 5.0 };
        let files = [41, 42].map(file)[..file_count.min(2)].to_vec();
        let export =
            StuckExport { export: "/a".into(), calls: 16, seconds: 5.0, file_count, files };
        move |change: &mut Snapshot| change.stuck = vec![export]
    };
    assert_finds(stuck(0), "stuck", "/a is stuck: the store has left 16 calls unanswered");
    assert_finds(stuck(1), "stuck", "The file with inode 41 in /a is stuck");
    assert_finds(stuck(30), "stuck", "30 files in /a, with inodes such as 41, 42, are stuck");
}

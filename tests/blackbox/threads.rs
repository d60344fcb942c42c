//! The server's threads follow its load, not the number of its exports, and a call stays on one.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{fs, thread};

use support::Transport::Tcp;
use support::*;

use crate::config_support::{Site, serve};

const EXPORTS: usize = 100;

/// How often each of the server's threads has gone to sleep.
fn sleeps(server: &Process) -> BTreeMap<String, u64> {
    let tasks = fs::read_dir(format!("/proc/{}/task", server.pid())).unwrap().flatten();
    let count = |task: fs::DirEntry| {
        let status = fs::read_to_string(task.path().join("status")).ok()?;
        let count =
            status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"))?;
        Some((task.file_name().into_string().ok()?, count.trim().parse().ok()?))
    };
    tasks.filter_map(count).collect()
}

#[test]
fn many_exports_leave_few_threads_and_none_that_wakes() {
    let export = |n| format!("[[export]]\npath = 'e{n}'\n");
    let site = Site::new(Account::current(), &String::from_iter((0..EXPORTS).map(export)));
    (0..EXPORTS).for_each(|n| site.add_directory(&format!("e{n}")));
    let server = site.serve(&[]);
    let (client, at_start) = (server.client(Tcp), sleeps(&server).len());
    for n in 0..EXPORTS {
        client.create(client.mount(site.path(&format!("e{n}"))).unwrap(), "f").unwrap();
    }
    wait_until("few threads are left", || sleeps(&server).len() <= at_start + 4);
    // The fallbacks have to look at the exports' paths from time to time.
    if !IS_PORTABLE {
        wait_until("no thread wakes", || {
            let before = sleeps(&server);
            thread::sleep(Duration::from_millis(1200));
            sleeps(&server) == before
        });
    }
}

#[test]
fn calls_that_come_one_at_a_time_wake_one_thread_each() {
    const CALLS: u64 = 500;
    let (_site, server) = serve("[[export]]\npath = 'a'\nmount_as = '/a'\n");
    let client = server.client(Tcp);
    let file = client.put(client.mount("/a").unwrap(), "f", "data");
    let before = sleeps(&server);
    for _ in 0..CALLS {
        client.write(file, 0, "more").unwrap();
    }
    let since = |(thread, count): (String, u64)| count - before.get(&thread).unwrap_or(&0);
    let slept: u64 = sleeps(&server).into_iter().map(since).sum();
    // A call that goes to another thread and back takes three or more, as on the fallbacks.
    assert!(slept < 2 * CALLS || IS_PORTABLE, "{slept} sleeps");
}

//! Both ends of the metrics port: the requests that the server reads, and what `top` is answered.

use pacenfs::unstable::parsers::{read_metrics_request, top_lines};
use pacenfs_fuzz::within_memory;

use crate::{Format, texts};

const REQUESTS: [&str; 3] = [
    "\x05GET /metrics?a=b HTTP/1.1\r\nHost: here\r\n\r\n",
    "\x10HEAD / HTTP/1.0\n\n",
    "\x01POST / HTTP/1.1\r\n\r\n",
];

pub const REQUEST: Format = Format { check: check_request, seeds: || texts(&REQUESTS) };
pub const RESPONSES: Format = Format { check: check_responses, seeds: responses };

/// The first byte says where the request is split, which must not matter.
fn check_request(input: &[u8]) {
    let Some((&split, request)) = input.split_first() else { return };
    let whole = within_memory(32 << 10, || read_metrics_request(request, &[]));
    let (first, second) = request.split_at(request.len().min(split.into()));
    assert_eq!(read_metrics_request(first, second), whole);
    if let Some(Ok(path)) = whole {
        assert!(!path.contains(|letter| matches!(letter, '\0'..=' ' | '?')), "{path:?}");
    }
}

/// Two responses with a zero between them. Nothing in them can drive the terminal.
fn check_responses(input: &[u8]) {
    let mut responses = input.splitn(2, |&byte| byte == 0);
    let (Some(earlier), Some(now)) = (responses.next(), responses.next()) else { return };
    for line in within_memory((64 << 10) + 64 * input.len(), || top_lines(earlier, now)) {
        assert!(!line.contains(char::is_control), "{line:?} has a control character");
    }
}

fn responses() -> Vec<Vec<u8>> {
    let after = |seconds: u32| {
        let times = format!(r#"{{"buckets":[[0.1,{seconds}],[null,0]],"sum":{seconds}}}"#);
        format!(
            r#"HTTP/1.1 200 OK

{{"version":"\u001b[2J","figures":{{"uptime_seconds":{seconds},"processors":2,"cpu_seconds":1,
"udp_socket_drops":{seconds},"drc_entries":64}},"procedures":[{{"program":"nfs","name":"\nREAD",
"calls":{seconds},"running":1,"errors":{{"IO":{seconds}}},"queue":{times},"service":{times}}}],
"clients":[{{"address":"::1","calls":{seconds},"read_bytes":1,"written_bytes":1}}],
"drc":{{"changes":{{"hits":{seconds},"misses":1,"merges":1,"refusals":1,"evictions":{seconds},
"eviction_age_seconds":{seconds}}}}}}}"#
        )
    };
    let seed = [after(1), after(3)];
    assert!(top_lines(seed[0].as_bytes(), seed[1].as_bytes()).len() > 1, "the seed is refused");
    texts(&[&seed.join("\0"), "HTTP/1.0 404 Not Found\r\n\r\n\0SSH-2.0"])
}

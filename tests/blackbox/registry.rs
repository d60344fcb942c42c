//! A server's metrics in the embedder's own Prometheus registry.

use pacenfs::store::MemoryStore;
use pacenfs::testing::Client;
use prometheus_client::registry::Registry;
use support::{EXPORT, builder, export};

#[tokio::test]
async fn a_handle_is_a_collector_whose_series_are_those_of_the_text() {
    let volume = export(MemoryStore::new(1 << 20)).id("a \"b\"\n");
    let server = builder().export(volume).start().await.unwrap();
    Client::mount(server.local_addr(), EXPORT).await.unwrap().write("f", "12345").await.unwrap();
    let mut registry = Registry::default();
    registry.register_collector(Box::new(server.handle()));
    let scrape = || {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        text
    };
    let own = String::from_iter(server.stats().metrics().iter().map(ToString::to_string));
    for text in [scrape(), own] {
        let value = |series: &str| -> f64 {
            let found = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
            found.unwrap_or_else(|| panic!("{series} is not in {text}")).parse().unwrap()
        };
        assert_eq!(value("pacenfs_written_bytes_total"), 5.0);
        assert_eq!(
            value(r#"pacenfs_export_written_bytes_total{export="/export",id="a \"b\"\n"}"#),
            5.0
        );
        assert_eq!(value(r#"pacenfs_calls_total{program="nfs",procedure="WRITE"}"#), 1.0);
        assert_eq!(
            value(r#"pacenfs_call_service_seconds_count{program="nfs",procedure="WRITE"}"#),
            1.0
        );
    }
    server.shutdown().await.unwrap();
    assert_eq!(scrape(), "# EOF\n");
}

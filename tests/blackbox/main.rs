//! Black-box tests over real sockets.

// So that lints take the helpers for test code too.
#![cfg(test)]

mod accounts;
mod acls;
mod attributes;
mod bench;
mod bench_scenarios;
mod changes;
mod config_access;
mod config_check;
mod config_reload;
mod config_support;
mod confinement;
mod connections;
mod crashes;
mod creation;
mod data;
mod directory;
mod durability;
mod durability_faults;
mod durability_write_back;
mod embedding;
mod exports_files;
mod guests;
mod handles;
mod lasting_replies;
mod layers;
mod limits;
mod listing;
mod locks;
#[cfg(target_os = "linux")]
mod locks_local;
mod locks_mock;
mod locks_recovery;
mod locks_support;
mod locks_waiting;
mod mount;
mod mount_hook;
mod names;
mod nesting;
mod new_ports;
mod nfsserve_adapter;
mod observe;
mod observe_logs;
mod observe_systemd;
mod other_clients;
mod pacing;
mod permissions;
mod portmap;
mod quotas;
mod records;
mod replaced;
mod resends;
mod rights;
mod rpc;
mod rules;
mod serve;
mod shortage;
mod site;
mod slow_clients;
mod state;
mod stopping;
mod store_timeout;
mod stuck;
mod threads;

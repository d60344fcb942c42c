//! What to serve and how: from a TOML file, an exports file or flags, checked and in one form.

mod bucket;
#[cfg(feature = "s3")]
mod credentials;
mod describe;
mod export;
mod exports_file;
mod files;
mod hosts;
mod loader;
mod model;
mod nesting;
mod overrides;
mod protection;
mod report;
mod review;
mod settings;
#[cfg(test)]
mod tests;
mod text;
mod tls_files;
mod toml_file;

pub(super) use self::bucket::BucketUrl;
pub(super) use self::describe::describe;
pub(super) use self::export::{ClientRule, ExportConfig, Ports, Source, resolve_existing};
pub(super) use self::files::further_folders;
pub(super) use self::hosts::Hosts;
pub(super) use self::loader::{Loader, Origin};
pub(super) use self::model::{Config, Format};
pub(super) use self::nesting::check_nesting;
pub(super) use self::overrides::Overrides;
pub(super) use self::report::Report;
pub(super) use self::settings::{LogSettings, Settings};
pub(super) use self::text::is_configuration;
pub(super) use self::tls_files::{SecuritySettings, TlsFiles, describe_expiry};

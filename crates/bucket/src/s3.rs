//! Makes the client of an S3-compatible service.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::path::Path;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use reqwest::Url;

use super::{BucketConfig, BucketCredentials, BucketError};

/// Time for sixteen whole chunks at once on a link of 10 Mbit/s. `AWS_TIMEOUT` overrides it.
const REQUEST_TIMEOUT: &str = "120s";
/// The variables that say whose keys are used.
const IDENTITY: [Setting; 3] = [Setting::AccessKeyId, Setting::SecretAccessKey, Setting::Token];

/// Splits `s3://BUCKET/PREFIX`.
pub fn parse_url(url: &str) -> Result<(&str, Path), BucketError> {
    let invalid = |cause: &str| BucketError::Invalid(format!("expected s3://BUCKET/PREFIX{cause}"));
    let rest = url.strip_prefix("s3://").ok_or_else(|| invalid(""))?;
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
    if !bucket.starts_with(char::is_alphanumeric) || !bucket.chars().all(is_allowed) {
        return Err(invalid(", with a bucket's name of letters, digits, dots and hyphens"));
    }
    let bad_prefix = || invalid(", with a prefix that has no //, . or .. and no control character");
    // A slash in front would be dropped, and one place would have two URLs.
    let path = Path::parse(prefix).ok().filter(|_| !prefix.starts_with('/'));
    Ok((bucket, path.ok_or_else(bad_prefix)?))
}

pub(super) fn connect(
    bucket: &str,
    config: &BucketConfig,
) -> Result<Arc<dyn ObjectStore>, BucketError> {
    let variables = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let builder = configure(config, variables)?.with_bucket_name(bucket);
    // It fails only if the program has chosen a provider already.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange; see docs/buckets.md")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Ok(Arc::new(builder.build().map_err(|error| BucketError::Invalid(error.to_string()))?))
}

fn configure(
    config: &BucketConfig,
    variables: impl Iterator<Item = (String, String)>,
) -> Result<AmazonS3Builder, BucketError> {
    // Callers try for as long as an outage lasts. These retries only smooth over a hiccup.
    let retry = RetryConfig {
        max_retries: 2,
        retry_timeout: Duration::from_secs(10),
        ..Default::default()
    };
    let mut builder = AmazonS3Builder::new()
        .with_retry(retry)
        .with_allow_http(true)
        .with_config(Setting::Client(ClientConfigKey::Timeout), REQUEST_TIMEOUT);
    let has_own_keys = matches!(config.credentials, BucketCredentials::Keys { .. });
    for (name, value) in
        variables.filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty())
    {
        match name.to_ascii_lowercase().parse() {
            Ok(setting) if has_own_keys && IDENTITY.contains(&setting) => {}
            Ok(setting) => builder = builder.with_config(setting, value),
            Err(_) => {}
        }
    }
    if let Some(endpoint) = &config.endpoint {
        builder = builder.with_config(Setting::S3Endpoint, endpoint);
    }
    if let Some(region) = &config.region {
        builder = builder.with_region(region);
    }
    if let BucketCredentials::Keys { id, secret, token } = &config.credentials {
        builder = builder.with_access_key_id(id).with_secret_access_key(secret);
        builder = token.iter().fold(builder, AmazonS3Builder::with_token);
    }
    check(&builder, &config.credentials)?;
    Ok(builder)
}

fn check(builder: &AmazonS3Builder, credentials: &BucketCredentials) -> Result<(), BucketError> {
    let get = |setting| builder.get_config_value(&setting);
    let invalid = |cause: &str| Err(BucketError::Invalid(cause.into()));
    if get(Setting::S3Endpoint).or(get(Setting::Endpoint)).is_some_and(|url| !is_endpoint(&url)) {
        return invalid("expected an endpoint such as https://HOST:PORT, with no user or password");
    }
    let is_in_region = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
    if get(Setting::Region).is_some_and(|region| !region.chars().all(is_in_region)) {
        return invalid("expected a region such as eu-west-1");
    }
    // They go into headers.
    if IDENTITY.into_iter().filter_map(get).any(|key| key.contains(|c: char| !c.is_ascii_graphic()))
    {
        return invalid("a key has a space, a line break or another character that no key has");
    }
    // Without any of these, the library would ask the metadata service.
    let sources: [&[Setting]; 4] = [
        &[Setting::AccessKeyId, Setting::SecretAccessKey],
        &[Setting::WebIdentityTokenFile, Setting::RoleArn],
        &[Setting::ContainerCredentialsRelativeUri],
        &[Setting::ContainerCredentialsFullUri, Setting::ContainerAuthorizationTokenFile],
    ];
    let has_any = sources.iter().any(|source| source.iter().all(|&setting| get(setting).is_some()));
    if has_any || *credentials == BucketCredentials::InstanceRole {
        Ok(())
    } else {
        Err(BucketError::NoCredentials)
    }
}

fn is_endpoint(text: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-._~:/[]".contains(letter);
    (text.starts_with("http://") || text.starts_with("https://"))
        && text.chars().all(is_plain)
        && Url::parse(text).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: [(&str, &str); 2] =
        [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "s3cret")];

    fn with(config: &BucketConfig, more: &[(&str, &str)]) -> Result<AmazonS3Builder, BucketError> {
        configure(config, more.iter().map(|&(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn a_url_has_a_bucket_and_perhaps_a_prefix() {
        assert_eq!(parse_url("s3://b-1.x/a/b/"), Ok(("b-1.x", "a/b".into())));
        assert_eq!(parse_url("s3://b"), Ok(("b", Path::default())));
        for bad in
            "s3:// s3:///a s3://../a s3://k:s@b/a s3://b/a//b s3://b//a s3://b/../a b".split(' ')
        {
            assert!(matches!(parse_url(bad), Err(BucketError::Invalid(_))), "{bad}");
        }
    }

    #[test]
    fn the_metadata_service_is_asked_only_on_request() {
        let config = BucketConfig::default();
        for variables in [&[][..], &KEYS[..1], &[KEYS[0], ("AWS_SECRET_ACCESS_KEY", "")]] {
            assert_eq!(with(&config, variables).err(), Some(BucketError::NoCredentials));
        }
        assert!(with(&config, &KEYS).is_ok());
        assert!(
            with(&BucketConfig { credentials: BucketCredentials::InstanceRole, ..config }, &[])
                .is_ok()
        );
    }

    #[test]
    fn settings_override_the_environment() {
        let config = BucketConfig {
            endpoint: Some("http://127.0.0.1:1".into()),
            credentials: BucketCredentials::Keys {
                id: "own".into(),
                secret: "hidden".into(),
                token: None,
            },
            ..BucketConfig::default()
        };
        let variables = [
            KEYS[0],
            KEYS[1],
            ("AWS_SESSION_TOKEN", "t"),
            ("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:2"),
        ];
        let builder = with(&config, &variables).unwrap();
        assert_eq!(builder.get_config_value(&Setting::S3Endpoint), config.endpoint);
        assert_eq!(builder.get_config_value(&Setting::AccessKeyId).unwrap(), "own");
        assert_eq!(builder.get_config_value(&Setting::Token), None);
        assert!(!format!("{config:?}").contains("hidden"));
    }

    #[test]
    fn malformed_settings_are_refused_without_being_quoted() {
        for bad in [
            ("AWS_ENDPOINT_URL", "localhost:9000"),
            ("AWS_ENDPOINT_URL", "http://id:s3cret@localhost"),
            ("AWS_REGION", "eu west"),
            ("AWS_SESSION_TOKEN", "s3cret\r"),
        ] {
            let error = with(&BucketConfig::default(), &[KEYS[0], KEYS[1], bad]).err();
            let Some(BucketError::Invalid(cause)) = error else { panic!("{bad:?} gave {error:?}") };
            assert!(!cause.contains("s3cret"));
        }
    }
}

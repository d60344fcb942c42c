//! Makes the client of an S3-compatible service.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::path::Path;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use reqsign_aws_core::{Profile, SharedConfig};
use reqwest::Url;

use super::keys::{Source, check_key};
use super::{BucketConfig, BucketCredentials, BucketError, profile_host};

/// Time for sixteen whole chunks at once on a link of 10 Mbit/s. `AWS_TIMEOUT` overrides it.
const REQUEST_TIMEOUT: &str = "120s";
/// The variables that say whose keys are used.
const IDENTITY: [Setting; 3] = [Setting::AccessKeyId, Setting::SecretAccessKey, Setting::Token];
/// The properties with which a profile says where its keys come from.
const KEY_SOURCES: [&str; 9] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "credential_process",
    "credential_source",
    "role_arn",
    "source_profile",
    "sso_session",
    "sso_start_url",
    "web_identity_token_file",
];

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

pub(super) async fn connect(
    bucket: &str,
    config: &BucketConfig,
) -> Result<Arc<dyn ObjectStore>, BucketError> {
    choose_ring();
    let home = std::env::home_dir().map(|home| ("HOME".into(), home.into_os_string()));
    let variables = Vec::from_iter(std::env::vars_os().chain(home))
        .into_iter()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let builder = configure(bucket, config, variables.collect()).await?;
    Ok(Arc::new(builder.build().map_err(|error| BucketError::Invalid(error.to_string()))?))
}

fn choose_ring() {
    // It fails only if the program has chosen a provider already.
    #[allow(deprecated, reason = "ring has no post-quantum key exchange; see docs/buckets.md")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

async fn configure(
    bucket: &str,
    config: &BucketConfig,
    mut variables: HashMap<String, String>,
) -> Result<AmazonS3Builder, BucketError> {
    variables.retain(|_, value| !value.is_empty());
    // Callers try for as long as an outage lasts. These retries only smooth over a hiccup.
    let retry = RetryConfig {
        max_retries: 2,
        retry_timeout: Duration::from_secs(10),
        ..Default::default()
    };
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(bucket)
        .with_retry(retry)
        .with_allow_http(true)
        .with_config(Setting::Client(ClientConfigKey::Timeout), REQUEST_TIMEOUT);
    let has_own_keys = matches!(config.credentials, BucketCredentials::Keys { .. });
    for (name, value) in variables.iter().filter(|(name, _)| name.starts_with("AWS_")) {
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
    match &config.credentials {
        BucketCredentials::Keys { id, secret, token } => {
            builder = builder.with_access_key_id(id).with_secret_access_key(secret);
            builder = token.iter().fold(builder, AmazonS3Builder::with_token);
        }
        BucketCredentials::Source(source) => {
            let keys = Source::Program(source.clone()).follow().await?;
            builder = builder.with_credentials(keys.ok_or(BucketError::NoCredentials)?);
        }
        _ if names_keys(&builder) => {}
        others => match with_profile(builder.clone(), variables).await? {
            Some(with_keys) => builder = with_keys,
            // Left without keys, the library asks the metadata service.
            None if *others == BucketCredentials::InstanceRole => {}
            None => return Err(BucketError::NoCredentials),
        },
    }
    check(&builder)?;
    with_bucket_in_host(builder, bucket)
}

fn endpoint_of(builder: &AmazonS3Builder) -> Option<String> {
    [Setting::S3Endpoint, Setting::Endpoint].iter().find_map(|it| builder.get_config_value(it))
}

/// `None` if no profile is named and the default one names no source of keys. With keys, its region
/// and endpoint are the defaults.
async fn with_profile(
    mut builder: AmazonS3Builder,
    variables: HashMap<String, String>,
) -> Result<Option<AmazonS3Builder>, BucketError> {
    let named = variables.get("AWS_PROFILE").cloned();
    let context = profile_host::context(variables);
    let profile = SharedConfig::new().load(&context).await;
    let Some(keys) = Source::Profile(context).follow().await? else {
        let has_source = |it: &Profile| KEY_SOURCES.iter().any(|key| it.get(key).is_some());
        // To go on to the machine's role would act as someone else than was asked for.
        let which = match named {
            Some(name) => format!("the profile {name:?}, which AWS_PROFILE names,"),
            None if profile.is_ok_and(|it| !has_source(&it)) => return Ok(None),
            None => "the default AWS profile".into(),
        };
        return Err(BucketError::Invalid(format!("{which} gives no keys")));
    };
    if let Ok(profile) = profile {
        if let (None, Some(region)) = (builder.get_config_value(&Setting::Region), profile.region())
        {
            builder = builder.with_region(region);
        }
        if let (None, Some(endpoint)) = (endpoint_of(&builder), profile.endpoint_url()) {
            builder = builder.with_endpoint(endpoint);
        }
    }
    Ok(Some(builder.with_credentials(keys)))
}

/// In virtual-hosted style, `object_store` expects an endpoint to name the bucket already.
fn with_bucket_in_host(
    builder: AmazonS3Builder,
    bucket: &str,
) -> Result<AmazonS3Builder, BucketError> {
    let style = builder.get_config_value(&Setting::VirtualHostedStyleRequest).unwrap_or_default();
    let is_virtual = ["1", "true", "on", "yes", "y"].contains(&&*style.to_ascii_lowercase());
    let endpoint = endpoint_of(&builder).filter(|_| is_virtual);
    let Some(mut url) = endpoint.and_then(|url| Url::parse(&url).ok()) else { return Ok(builder) };
    let host = url.domain().map(|host| format!("{host}."));
    if host.is_some_and(|host| host.starts_with(&format!("{bucket}.")))
        || url.path().trim_end_matches('/').ends_with(&format!("/{bucket}"))
    {
        return Ok(builder);
    }
    let host = url.domain().map(|host| format!("{bucket}.{host}"));
    if host.is_none() || url.set_host(host.as_deref()).is_err() {
        let cause = "virtual-hosted style needs an endpoint with a host name, not an address";
        return Err(BucketError::Invalid(cause.into()));
    }
    Ok(builder.with_config(Setting::S3Endpoint, url.as_str().trim_end_matches('/')))
}

fn check(builder: &AmazonS3Builder) -> Result<(), BucketError> {
    let get = |setting| builder.get_config_value(&setting);
    let invalid = |cause: &str| Err(BucketError::Invalid(cause.into()));
    if endpoint_of(builder).is_some_and(|url| !is_endpoint(&url)) {
        return invalid("expected an endpoint such as https://HOST:PORT, with no user or password");
    }
    let is_in_region = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
    if get(Setting::Region).is_some_and(|region| !region.chars().all(is_in_region)) {
        return invalid("expected a region such as eu-west-1");
    }
    IDENTITY.into_iter().filter_map(get).try_for_each(|key| check_key(&key))
}

/// Whether the variables name a source that `object_store` reads and renews by itself.
fn names_keys(builder: &AmazonS3Builder) -> bool {
    let sources: [&[Setting]; 4] = [
        &[Setting::AccessKeyId, Setting::SecretAccessKey],
        &[Setting::WebIdentityTokenFile, Setting::RoleArn],
        &[Setting::ContainerCredentialsRelativeUri],
        &[Setting::ContainerCredentialsFullUri, Setting::ContainerAuthorizationTokenFile],
    ];
    sources.iter().any(|source| source.iter().all(|it| builder.get_config_value(it).is_some()))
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

    async fn with(
        config: &BucketConfig,
        more: &[(&str, &str)],
    ) -> Result<AmazonS3Builder, BucketError> {
        let variables = more.iter().map(|&(name, value)| (name.into(), value.into()));
        configure("files", config, variables.collect()).await
    }

    /// The id of the key that it signs with. Nothing is sent.
    async fn signer(builder: AmazonS3Builder) -> impl AsyncFn() -> String {
        choose_ring();
        let client = builder.with_endpoint("http://127.0.0.1:1").build().unwrap();
        async move || client.credentials().get_credential().await.unwrap().key_id.clone()
    }

    async fn wait_for(key: impl AsyncFn() -> String, id: &str) {
        for _ in 0..600 {
            if key().await == id {
                return;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        panic!("the key never became {id}");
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

    #[tokio::test]
    async fn the_metadata_service_is_asked_only_on_request() {
        let config = BucketConfig::default();
        for variables in [&[][..], &KEYS[..1], &[KEYS[0], ("AWS_SECRET_ACCESS_KEY", "")]] {
            assert_eq!(with(&config, variables).await.err(), Some(BucketError::NoCredentials));
        }
        assert!(with(&config, &KEYS).await.is_ok());
        assert!(
            with(&BucketConfig { credentials: BucketCredentials::InstanceRole, ..config }, &[])
                .await
                .is_ok()
        );
    }

    #[tokio::test]
    async fn a_named_profile_without_keys_does_not_give_way_to_the_machines_role() {
        let home = tempfile::tempdir().unwrap();
        let variables = [("HOME", home.path().to_str().unwrap()), ("AWS_PROFILE", "work")];
        let config =
            BucketConfig { credentials: BucketCredentials::InstanceRole, ..Default::default() };
        let error = with(&config, &variables).await.err().unwrap();
        assert!(error.to_string().contains("profile \"work\""), "{error}");
    }

    /// No client is built, so nothing can ask a metadata service.
    #[tokio::test]
    async fn a_default_profile_that_fails_does_not_give_way_to_the_machines_role() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let variables = [("AWS_CONFIG_FILE", file.path().to_str().unwrap())];
        let config =
            BucketConfig { credentials: BucketCredentials::InstanceRole, ..Default::default() };
        for (text, gives_way) in [
            ("[default]\nregion = eu-1\n[profile other]\ncredential_process = false", true),
            ("[default]\ncredential_process = false", false),
            ("[default]\naws_access_key_id = half", false),
            ("[default\n", false),
        ] {
            std::fs::write(&file, text).unwrap();
            assert_eq!(with(&config, &variables).await.is_ok(), gives_way, "{text}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_source_that_keeps_failing_is_asked_once_a_minute() {
        let calls = Arc::new(parking_lot::Mutex::new(0));
        let count = Arc::clone(&calls);
        let keys = move || {
            *count.lock() += 1;
            let keys = BucketCredentials::Keys { id: "id".into(), secret: "s".into(), token: None };
            (*count.lock() == 1).then_some(keys).ok_or_else(|| "gone".to_owned())
        };
        let _keys = Source::Program(crate::KeySource::new(keys)).follow().await.unwrap();
        tokio::time::sleep(Duration::from_secs(3600)).await;
        assert!((55..70).contains(&*calls.lock()));
    }

    #[tokio::test]
    async fn settings_override_the_environment() {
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
        let builder = with(&config, &variables).await.unwrap();
        assert_eq!(builder.get_config_value(&Setting::S3Endpoint), config.endpoint);
        assert_eq!(builder.get_config_value(&Setting::AccessKeyId).unwrap(), "own");
        assert_eq!(builder.get_config_value(&Setting::Token), None);
        assert!(!format!("{config:?}").contains("hidden"));
    }

    #[tokio::test]
    async fn malformed_settings_are_refused_without_being_quoted() {
        for bad in [
            ("AWS_ENDPOINT_URL", "localhost:9000"),
            ("AWS_ENDPOINT_URL", "http://id:s3cret@localhost"),
            ("AWS_REGION", "eu west"),
            ("AWS_SESSION_TOKEN", "s3cret\r"),
        ] {
            let error = with(&BucketConfig::default(), &[KEYS[0], KEYS[1], bad]).await.err();
            let Some(BucketError::Invalid(cause)) = error else { panic!("{bad:?} gave {error:?}") };
            assert!(!cause.contains("s3cret"));
        }
    }

    #[tokio::test]
    async fn in_virtual_hosted_style_the_endpoint_gets_the_buckets_name_once() {
        for (given, used) in [
            ("https://s3.example:9000/", Some("https://files.s3.example:9000")),
            ("https://files.s3.example", Some("https://files.s3.example")),
            ("https://filesystem.example", Some("https://files.filesystem.example")),
            ("http://127.0.0.1:1/files", Some("http://127.0.0.1:1/files")),
            ("http://127.0.0.1:1", None),
        ] {
            let style = ("AWS_VIRTUAL_HOSTED_STYLE_REQUEST", "True");
            let variables = [KEYS[0], KEYS[1], ("AWS_ENDPOINT_URL", given), style];
            let builder = with(&BucketConfig::default(), &variables).await.ok();
            assert_eq!(builder.and_then(|it| endpoint_of(&it)).as_deref(), used);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_profile_gives_keys_region_and_endpoint_and_is_read_again() {
        let home = tempfile::tempdir().unwrap();
        let write =
            |name: &str, text: &str| std::fs::write(home.path().join(".aws").join(name), text);
        let keys = |id| format!("[work]\naws_access_key_id = {id}\naws_secret_access_key = s\n");
        std::fs::create_dir(home.path().join(".aws")).unwrap();
        write("config", "[profile work]\nregion = eu-1\nendpoint_url = http://127.0.0.1:1\n")
            .unwrap();
        write("credentials", &keys("first")).unwrap();
        let variables = [("HOME", home.path().to_str().unwrap()), ("AWS_PROFILE", "work")];
        let builder = with(&BucketConfig::default(), &variables).await.unwrap();
        assert_eq!(builder.get_config_value(&Setting::Region).unwrap(), "eu-1");
        assert_eq!(endpoint_of(&builder).unwrap(), "http://127.0.0.1:1");

        let key = signer(builder).await;
        write("credentials", "").unwrap();
        tokio::time::sleep(Duration::from_secs(90)).await;
        assert_eq!(key().await, "first");
        write("credentials", &keys("second")).unwrap();
        wait_for(key, "second").await;
    }

    #[tokio::test]
    async fn a_profile_can_name_a_program() {
        let home = tempfile::tempdir().unwrap();
        let (config, output) = (home.path().join("config"), home.path().join("output"));
        std::fs::write(
            &config,
            format!("[default]\ncredential_process = cat {}\n", output.display()),
        )
        .unwrap();
        let json = r#"{"Version": 1, "AccessKeyId": "made", "SecretAccessKey": "s"}"#;
        std::fs::write(output, json).unwrap();
        let variables = [("AWS_CONFIG_FILE", config.to_str().unwrap())];
        let builder = with(&BucketConfig::default(), &variables).await.unwrap();
        assert_eq!((signer(builder).await)().await, "made");
    }

    #[tokio::test(start_paused = true)]
    async fn a_source_of_keys_is_asked_again() {
        let current = Arc::new(parking_lot::Mutex::new("first"));
        let id = Arc::clone(&current);
        let keys = move || {
            Ok(BucketCredentials::Keys { id: (*id.lock()).into(), secret: "s".into(), token: None })
        };
        let credentials = BucketCredentials::Source(crate::KeySource::new(keys));
        let config = BucketConfig { credentials, ..BucketConfig::default() };
        let key = signer(with(&config, &KEYS).await.unwrap()).await;
        assert_eq!(key().await, "first");
        *current.lock() = "second";
        wait_for(key, "second").await;
    }
}

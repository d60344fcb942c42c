//! Keys to a bucket that are fetched again before they expire.

use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use object_store::CredentialProvider;
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use parking_lot::Mutex;
use reqsign_aws_core::DefaultCredentialProvider;
use reqsign_core::{Context, ProvideCredential};
use tokio::time::{sleep, timeout};

use super::{BucketCredentials, BucketError, KeySource};

/// For keys that do not say when they expire.
const REREAD_INTERVAL: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(15 * 60);
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) enum Source {
    Program(KeySource),
    /// `~/.aws/credentials` and `~/.aws/config`, with the programs and roles that they name.
    Profile(Context),
}

/// With the time after which to fetch them again.
type Fetched = (AwsCredential, Duration);

impl Source {
    /// `None` if it has no keys. They are renewed in the background, so that no request waits.
    pub async fn follow(self) -> Result<Option<AwsCredentialProvider>, BucketError> {
        let Some((keys, pause)) = self.fetch().await? else { return Ok(None) };
        let current = Arc::new(Current(Mutex::new(keys.into())));
        tokio::spawn(self.renew(Arc::downgrade(&current), pause));
        Ok(Some(current))
    }

    async fn renew(self, current: Weak<Current>, mut pause: Duration) {
        let mut last_error = None;
        loop {
            sleep(pause).await;
            let Some(current) = current.upgrade() else { return };
            match self.fetch().await.and_then(|found| found.ok_or(BucketError::NoCredentials)) {
                Ok((keys, next)) => {
                    (*current.0.lock(), pause) = (keys.into(), next);
                    if last_error.take().is_some() {
                        tracing::info!("the bucket's keys are renewed again");
                    }
                }
                Err(error) if last_error.as_ref() == Some(&error) => {
                    pause = REREAD_INTERVAL.min(2 * pause);
                }
                Err(error) => {
                    tracing::warn!("cannot renew the bucket's keys, so the old ones stay: {error}");
                    (pause, last_error) = (SHORTEST_PAUSE, Some(error));
                }
            }
        }
    }

    async fn fetch(&self) -> Result<Option<Fetched>, BucketError> {
        let fetching = async {
            match self {
                Self::Program(source) => from_program(source.clone()).await.map(Some),
                Self::Profile(context) => from_profile(context).await,
            }
        };
        let silence = |_| BucketError::Invalid("the source of the keys does not answer".into());
        let fetched = timeout(FETCH_TIMEOUT, fetching).await.map_err(silence)??;
        if let Some((AwsCredential { key_id, secret_key, token }, _)) = &fetched {
            [key_id, secret_key].into_iter().chain(token).try_for_each(|key| check_key(key))?;
        }
        Ok(fetched)
    }
}

/// Keys go into headers.
pub(super) fn check_key(key: &str) -> Result<(), BucketError> {
    let cause = "a key has a space, a line break or another character that no key has";
    key.chars()
        .all(|it| it.is_ascii_graphic())
        .then_some(())
        .ok_or(BucketError::Invalid(cause.into()))
}

async fn from_program(source: KeySource) -> Result<Fetched, BucketError> {
    let given = tokio::task::spawn_blocking(move || source.0()).await;
    match given.map_err(|error| error.to_string()).flatten().map_err(BucketError::Invalid)? {
        BucketCredentials::Keys { id, secret, token } => {
            Ok((AwsCredential { key_id: id, secret_key: secret, token }, REREAD_INTERVAL))
        }
        _ => Err(BucketError::Invalid("a source of keys must return `Keys`".into())),
    }
}

async fn from_profile(context: &Context) -> Result<Option<Fetched>, BucketError> {
    // `object_store` has the other sources.
    let chain = DefaultCredentialProvider::builder().no_env().no_ecs().no_imds().build();
    // Its messages can quote the files and a service's replies.
    let failed = |error: reqsign_core::Error| {
        BucketError::Invalid(format!("cannot get keys from the AWS profile: {}", error.kind()))
    };
    Ok(chain.provide_credential(context).await.map_err(failed)?.map(|found| {
        let pause = found.expires_in.map_or(REREAD_INTERVAL, |end| {
            let left = end.as_system_time().duration_since(SystemTime::now()).unwrap_or_default();
            (left / 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
        });
        let (key_id, secret_key) = (found.access_key_id, found.secret_access_key);
        (AwsCredential { key_id, secret_key, token: found.session_token }, pause)
    }))
}

struct Current(Mutex<Arc<AwsCredential>>);

impl std::fmt::Debug for Current {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("keys")
    }
}

#[async_trait]
impl CredentialProvider for Current {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        Ok(Arc::clone(&self.0.lock()))
    }
}

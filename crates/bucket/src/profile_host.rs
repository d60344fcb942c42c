//! The files, programs, requests and hashes that `reqsign` needs to follow an AWS profile.

use std::collections::HashMap;
use std::process::Stdio;

use bytes::Bytes;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, Result, StaticEnv,
};
use ring::{digest, hmac};

pub(super) fn context(variables: HashMap<String, String>) -> Context {
    let env = StaticEnv { home_dir: variables.get("HOME").map(Into::into), envs: variables };
    let context = Context::new().with_env(env).with_file_read(Host).with_command_execute(Host);
    context.with_http_send(Host).with_crypto(Host)
}

#[derive(Debug)]
struct Host;

fn failed(error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::unexpected(error.to_string()).with_source(error)
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        let path = path.to_owned();
        let reading = tokio::task::spawn_blocking(move || std::fs::read(path));
        reading.await.map_err(failed)?.map_err(failed)
    }
}

impl CommandExecute for Host {
    /// Failures are logged here, since the chain only goes on to its next source.
    async fn command_execute(&self, program: &str, args: &[&str]) -> Result<CommandOutput> {
        let mut command = tokio::process::Command::new(program);
        let output = command.args(args).stdin(Stdio::null()).kill_on_drop(true).output().await;
        let output = output
            .inspect_err(|error| {
                tracing::warn!("cannot run the credential_process {program:?}: {error}")
            })
            .map_err(failed)?;
        if !output.status.success() {
            tracing::warn!("the credential_process {program:?} failed: {}", output.status);
        }
        let status = output.status.code().unwrap_or(-1);
        Ok(CommandOutput { status, stdout: output.stdout, stderr: output.stderr })
    }
}

impl HttpSend for Host {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        let client = reqwest::Client::builder().build().map_err(failed)?;
        let reply = client.execute(request.try_into().map_err(failed)?).await.map_err(failed)?;
        let (status, headers) = (reply.status(), reply.headers().clone());
        let mut response = http::Response::new(reply.bytes().await.map_err(failed)?);
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }
}

fn array<const N: usize>(hash: impl AsRef<[u8]>) -> Result<[u8; N]> {
    hash.as_ref().try_into().map_err(failed)
}

impl CryptoProvider for Host {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}

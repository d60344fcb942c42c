//! Certificates, keys and revocation lists, however they were saved.

use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;

/// What a file of DER begins with.
const SEQUENCE: u8 = 0x30;

/// Every item of one kind in PEM text, or else the one item of a DER file.
pub(super) fn items<T: PemObject + From<Vec<u8>>>(file: &[u8]) -> Result<Vec<T>, String> {
    let items = match tidy(file) {
        Some(text) => T::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>(),
        None if file.first() == Some(&SEQUENCE) => Ok(vec![file.to_vec().into()]),
        None => Ok(Vec::new()),
    };
    match items {
        Ok(items) if items.is_empty() => Err("the file holds none; give one in PEM or DER".into()),
        // The error may quote the file, which may hold a key.
        items => items.map_err(|_| "its PEM text is damaged or cut short; copy it again".into()),
    }
}

pub(super) fn key(file: &[u8]) -> Result<PrivateKeyDer<'static>, &'static str> {
    const NONE: &str = "the file holds no whole private key; give one in PEM or DER";
    match tidy(file) {
        Some(text) if text.contains("BEGIN ENCRYPTED") || text.contains("4,ENCRYPTED") => {
            Err("it has a passphrase; remove that with `openssl pkey -in OLD -out NEW`")
        }
        Some(text) => PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| NONE),
        None => PrivateKeyDer::try_from(file.to_vec()).map_err(|_| NONE),
    }
}

/// PEM is ASCII, so dropping all other bytes undoes UTF-16 and byte order marks. It also undoes
/// indentation, and the lack of a line's end between files that were joined.
fn tidy(file: &[u8]) -> Option<String> {
    let ascii = file.iter().filter(|&&byte| byte != 0 && byte.is_ascii());
    let text = String::from_iter(ascii.map(|&byte| char::from(byte)));
    let text =
        text.contains("-----BEGIN ").then(|| text.replace("-----BEGIN ", "\n-----BEGIN "))?;
    Some(text.split(['\r', '\n']).flat_map(|line| [line.trim(), "\n"]).collect())
}

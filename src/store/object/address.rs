//! Takes a bucket's URL apart. A URL that is refused is never repeated: it may hold a secret.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use object_store::path::Path as Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cloud {
    Amazon,
    Google,
    Azure,
}

impl Cloud {
    fn scheme(self) -> &'static str {
        match self {
            Cloud::Amazon => "s3",
            Cloud::Google => "gs",
            Cloud::Azure => "az",
        }
    }

    /// The variables that most users put their credentials in.
    pub fn key_variables(self) -> &'static str {
        match self {
            Cloud::Amazon => "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
            Cloud::Google => "GOOGLE_APPLICATION_CREDENTIALS",
            Cloud::Azure => "AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN or AZURE_STORAGE_CONNECTION_STRING",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Address {
    pub cloud: Cloud,
    pub bucket: String,
    /// From Azure's long form, `CONTAINER@ACCOUNT.blob.core.windows.net`.
    pub account: Option<String>,
    pub path: PathBuf,
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '$')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.$".contains(&byte))
}

impl Address {
    /// The key is taken letter for letter, as the stores' own tools take it: `%20` is three characters.
    pub fn parse(scheme: &str, rest: &str) -> Result<Address> {
        let cloud = match scheme.to_ascii_lowercase().as_str() {
            "s3" | "s3a" => Cloud::Amazon,
            "gs" | "gcs" => Cloud::Google,
            "az" | "abfs" | "abfss" => Cloud::Azure,
            _ => bail!("`{scheme}://` is no kind of store that this release knows: use s3://, gs:// or az://"),
        };
        let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
        let (bucket, account) = azure_long_form(authority).filter(|_| cloud == Cloud::Azure).unzip();
        let bucket = bucket.unwrap_or(authority);
        let has_query = rest.split_once('?').is_some_and(|(_, query)| query.contains('='));
        ensure!(
            !has_query && !bucket.contains(['@', ':']),
            "a URL is {scheme}://BUCKET/PATH, without credentials, port or query. Put credentials in {}",
            cloud.key_variables()
        );
        ensure!(is_name(bucket), "a URL is {scheme}://BUCKET/PATH, and this one has no valid bucket name");
        let parts = key.split('/').filter(|part| !matches!(*part, "" | "."));
        let path: PathBuf = std::iter::once("/").chain(parts).collect();
        let address = Address { cloud, bucket: bucket.to_owned(), account: account.map(str::to_owned), path };
        if let Err(error) = key_of(&address.path) {
            bail!("cannot use {}/{}: {error}", address.origin(), key.escape_debug());
        }
        Ok(address)
    }

    /// One spelling for each bucket.
    pub fn origin(&self) -> String {
        let account = self.account.as_ref().map(|account| format!("@{account}.blob.core.windows.net"));
        format!("{}://{}{}", self.cloud.scheme(), self.bucket, account.unwrap_or_default())
    }
}

fn azure_long_form(authority: &str) -> Option<(&str, &str)> {
    let (container, host) = authority.split_once('@')?;
    let account = host.strip_suffix(".blob.core.windows.net").or_else(|| host.strip_suffix(".dfs.core.windows.net"))?;
    is_name(account).then_some((container, account))
}

/// `Key::from` would escape `%`, `#` and more, and so name another object.
pub fn key_of(path: &Path) -> io::Result<Key> {
    path.to_str().and_then(|text| Key::parse(text).ok()).ok_or_else(|| {
        io::Error::new(
            ErrorKind::InvalidInput,
            "keys with `//`, a part `.` or `..`, or a control character are not supported",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Result<String> {
        let (scheme, rest) = url.split_once("://").unwrap();
        Address::parse(scheme, rest).map(|address| format!("{}{}", address.origin(), address.path.display()))
    }

    #[test]
    fn spellings_of_one_place_agree_and_keys_stay_as_typed() {
        for (given, expected) in [
            ("s3://bucket", "s3://bucket/"),
            ("S3A://bucket//a/./b/", "s3://bucket/a/b"),
            ("gs://my.bucket/a b/50%25 #1/why?/é@x:y", "gs://my.bucket/a b/50%25 #1/why?/é@x:y"),
            ("abfss://box@acme.dfs.core.windows.net/a", "az://box@acme.blob.core.windows.net/a"),
        ] {
            assert_eq!(parse(given).unwrap(), expected);
            assert_eq!(parse(expected).unwrap(), expected);
        }
    }

    #[test]
    fn a_refused_url_is_not_repeated() {
        for url in [
            "s3://id:hush@bucket/a",
            "s3://id:hush/hush@bucket/a",
            "s3://hush@bucket",
            "s3://bucket/a?X-Amz-Signature=hush",
            "az://box?sv=1&sig=hush/hush",
            "az://box:hush@acme.blob.core.windows.net/a",
            "https://host/a?sig=hush",
            "gs:///hush",
            "s3://bucket/../a",
        ] {
            let message = format!("{:#}", parse(url).unwrap_err());
            assert!(!message.contains("hush"), "{message}");
        }
    }
}

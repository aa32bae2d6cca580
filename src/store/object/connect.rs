//! Builds the client of a bucket from the environment. Nothing is sent yet.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{Certificate, ClientOptions, RetryConfig};

use super::address::{Address, Cloud};
use super::aws_profile;
use super::client::{Backend, Client};
use super::environment::Environment;
use super::fault::redact;
use super::transport::Connector;

pub fn connect(address: &Address, mut environment: Environment) -> Result<Client> {
    let has_keys = match address.cloud {
        Cloud::Amazon => complete_amazon(&mut environment)?,
        Cloud::Google => complete_google(&mut environment),
        Cloud::Azure => complete_azure(&mut environment, address)?,
    };
    let (timing, secrets) = (environment.timing()?, environment.secrets());
    let connector = Connector { stall: timing.stall, clock: Arc::default() };
    let clock = connector.clock.clone();
    let backend = build(address, &environment, connector).map_err(|error| {
        // The library's own errors already repeat their causes.
        let text = if error.is::<object_store::Error>() { error.to_string() } else { format!("{error:#}") };
        anyhow!(redact(text, &secrets))
    })?;
    let mut client = Client::new(address.origin(), backend, timing);
    client.clock = clock;
    client.secrets = secrets;
    client.missing_keys = (!has_keys).then_some(address.cloud.key_variables());
    Ok(client)
}

fn build(address: &Address, environment: &Environment, connector: Connector) -> Result<Box<dyn Backend>> {
    // The library counts its retries from a download's start, and knows nothing of the lease. `Client` retries instead.
    let once = RetryConfig { max_retries: 0, ..RetryConfig::default() };
    let options = |endpoints: &[&str]| {
        let is_plain_http = |name: &&str| environment.get(name).is_some_and(|url| url.starts_with("http://"));
        // The default timeout covers a whole download.
        ClientOptions::new().with_timeout_disabled().with_allow_http(endpoints.iter().any(is_plain_http))
    };
    Ok(match address.cloud {
        Cloud::Amazon => {
            let mut options = options(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]);
            if let Some(path) = environment.get("AWS_CA_BUNDLE") {
                let bundle = std::fs::read(path).with_context(|| format!("cannot read AWS_CA_BUNDLE, {path}"))?;
                options = Certificate::from_pem_bundle(&bundle)?
                    .into_iter()
                    .fold(options, |options, certificate| options.with_root_certificate(certificate));
            }
            let mut builder = AmazonS3Builder::new().with_client_options(options);
            for (key, value) in environment.options("AWS_")? {
                builder = builder.with_config(key, value);
            }
            Box::new(builder.with_bucket_name(&address.bucket).with_retry(once).with_http_connector(connector).build()?)
        }
        Cloud::Google => {
            // A service account's file can name the endpoint too.
            let mut builder = GoogleCloudStorageBuilder::new().with_client_options(options(&[]).with_allow_http(true));
            for (key, value) in environment.options("GOOGLE_")? {
                builder = builder.with_config(key, value);
            }
            Box::new(builder.with_bucket_name(&address.bucket).with_retry(once).with_http_connector(connector).build()?)
        }
        Cloud::Azure => {
            let options = options(&["AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT"]);
            let mut builder = MicrosoftAzureBuilder::new().with_client_options(options);
            for (key, value) in environment.options("AZURE_")? {
                builder = builder.with_config(key, value);
            }
            let builder = builder.with_container_name(&address.bucket);
            Box::new(builder.with_retry(once).with_http_connector(connector).build()?)
        }
    })
}

/// Each `complete_` function translates the settings of the cloud's own tools, and says if they name credentials.
fn complete_amazon(environment: &mut Environment) -> Result<bool> {
    aws_profile::apply(environment)?;
    let has = |name| environment.has_any(&[name]);
    ensure!(
        has("AWS_ACCESS_KEY_ID") == has("AWS_SECRET_ACCESS_KEY"),
        "of the AWS access key's id and its secret, only one is set"
    );
    let has_keys = has("AWS_ACCESS_KEY_ID")
        || environment.is_on("AWS_SKIP_SIGNATURE")
        || (has("AWS_WEB_IDENTITY_TOKEN_FILE") && has("AWS_ROLE_ARN"))
        || has("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
        || (has("AWS_CONTAINER_CREDENTIALS_FULL_URI") && has("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"));
    ensure!(
        has_keys || !environment.is_on("AWS_EC2_METADATA_DISABLED"),
        "no credentials were found: set {}",
        Cloud::Amazon.key_variables()
    );
    Ok(has_keys)
}

fn complete_google(environment: &mut Environment) -> bool {
    if let Some(host) = environment.get("STORAGE_EMULATOR_HOST") {
        let scheme = if host.contains("://") { "" } else { "http://" };
        environment.fill("GOOGLE_BASE_URL", Some(format!("{scheme}{}", host.trim_end_matches('/'))));
        environment.fill("GOOGLE_SKIP_SIGNATURE", Some("true"));
    }
    let has_login = environment.get("HOME").is_some_and(|home| {
        std::path::Path::new(home).join(".config/gcloud/application_default_credentials.json").exists()
    });
    has_login
        || environment.is_on("GOOGLE_SKIP_SIGNATURE")
        || environment.has_any(&[
            "GOOGLE_APPLICATION_CREDENTIALS",
            "GOOGLE_SERVICE_ACCOUNT",
            "GOOGLE_SERVICE_ACCOUNT_PATH",
            "GOOGLE_SERVICE_ACCOUNT_KEY",
        ])
}

fn complete_azure(environment: &mut Environment, address: &Address) -> Result<bool> {
    let given = environment.clone();
    environment.fill("AZURE_STORAGE_ACCOUNT_NAME", given.get("AZURE_STORAGE_ACCOUNT"));
    environment.fill("AZURE_STORAGE_ACCOUNT_KEY", given.get("AZURE_STORAGE_KEY"));
    environment.fill("AZURE_MSI_ENDPOINT", given.get("IDENTITY_ENDPOINT"));
    if let Some(text) = given.get("AZURE_STORAGE_CONNECTION_STRING") {
        apply_connection_string(environment, text, address);
    }
    if address.account.is_some() {
        environment.set("AZURE_STORAGE_ACCOUNT_NAME", address.account.as_ref());
    }
    let is_emulator = environment.is_on("AZURE_STORAGE_USE_EMULATOR");
    ensure!(
        is_emulator || environment.has_any(&["AZURE_STORAGE_ACCOUNT_NAME"]),
        "no storage account is named: set AZURE_STORAGE_ACCOUNT or AZURE_STORAGE_CONNECTION_STRING"
    );
    Ok(is_emulator
        || environment.is_on("AZURE_SKIP_SIGNATURE")
        || environment.is_on("AZURE_USE_AZURE_CLI")
        || environment.has_any(&[
            "AZURE_STORAGE_ACCOUNT_KEY",
            "AZURE_STORAGE_ACCESS_KEY",
            "AZURE_STORAGE_SAS_KEY",
            "AZURE_STORAGE_SAS_TOKEN",
            "AZURE_STORAGE_TOKEN",
            "AZURE_CLIENT_ID",
            "AZURE_STORAGE_CLIENT_ID",
        ]))
}

fn apply_connection_string(environment: &mut Environment, text: &str, address: &Address) {
    let fields: Environment = text
        .split(';')
        .filter_map(|field| field.split_once('='))
        .map(|(name, value)| (name.trim().to_ascii_lowercase(), value))
        .collect();
    let endpoint = fields.get("blobendpoint");
    let account = fields.get("accountname").or_else(|| endpoint?.split_once("://")?.1.split('.').next());
    // Its endpoint would lead to another account than the URL names.
    if address.account.as_deref().is_some_and(|named| account != Some(named)) {
        return;
    }
    let from_suffix = || Some(format!("https://{}.blob.{}", account?, fields.get("endpointsuffix")?));
    environment
        .fill("AZURE_STORAGE_ENDPOINT", endpoint.map(|url| url.trim_end_matches('/').to_owned()).or_else(from_suffix));
    environment.fill("AZURE_STORAGE_ACCOUNT_NAME", account);
    environment.fill("AZURE_STORAGE_ACCOUNT_KEY", fields.get("accountkey"));
    environment.fill("AZURE_STORAGE_SAS_TOKEN", fields.get("sharedaccesssignature"));
    environment.fill("AZURE_STORAGE_USE_EMULATOR", fields.get("usedevelopmentstorage"));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_that_cannot_work_is_named_and_its_value_is_not() {
        let usable = [
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
            ("AWS_ACCESS_KEY_ID", "id"),
            ("AWS_SECRET_ACCESS_KEY", "secret\n"),
        ];
        let address = Address::parse("s3", "bucket").unwrap();
        assert!(connect(&address, usable.into_iter().collect()).is_ok());
        for (name, value) in [
            ("AWS_ENDPOINT_URL", "hush:9000"),
            ("AWS_ENDPOINT_URL", "http://id:hush@127.0.0.1:1"),
            ("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:1?token=hush"),
            ("AWS_SESSION_TOKEN", "hush\nhush"),
            ("AWS_REGION", "hush hush"),
            ("TRACEMILL_STORE_LEASE_SECONDS", "hush"),
        ] {
            let environment = [(name, value)].into_iter().chain(usable).collect();
            let message = connect(&address, environment).err().unwrap().to_string();
            assert!(message.contains(name) && !message.contains("hush"), "{message}");
        }
    }

    #[test]
    fn a_key_file_given_in_place_of_its_path_is_not_printed() {
        let variables = [("GOOGLE_BASE_URL", "http://127.0.0.1:1"), ("GOOGLE_SERVICE_ACCOUNT", r#"{"key": "hush"}"#)];
        let error = connect(&Address::parse("gs", "bucket").unwrap(), variables.into_iter().collect()).err().unwrap();
        assert!(!format!("{error:#}").contains("hush"), "{error:#}");
    }

    #[test]
    fn a_connection_string_gives_account_key_and_endpoint() {
        let text =
            "DefaultEndpointsProtocol=http;AccountName=acme;AccountKey=aGk=;BlobEndpoint=http://127.0.0.1:1/acme/;";
        let mut environment: Environment = [("AZURE_STORAGE_CONNECTION_STRING", text)].into_iter().collect();
        assert!(complete_azure(&mut environment, &Address::parse("az", "box").unwrap()).unwrap());
        let found =
            ["ACCOUNT_NAME", "ACCOUNT_KEY", "ENDPOINT"].map(|name| environment.get(&format!("AZURE_STORAGE_{name}")));
        assert_eq!(found, [Some("acme"), Some("aGk="), Some("http://127.0.0.1:1/acme")]);
    }
}

//! AWS's shared `credentials` and `config` files, which `object_store` does not read.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::environment::Environment;

/// A setting that is indented under `s3 =` is named `s3.SETTING`.
type Section = BTreeMap<String, String>;

fn parse(text: &str) -> BTreeMap<String, Section> {
    let mut sections: BTreeMap<String, Section> = BTreeMap::new();
    let (mut section, mut parent) = (String::new(), None::<(String, usize)>);
    for line in text.trim_start_matches('\u{feff}').lines() {
        let (content, indent) = (line.trim(), line.len() - line.trim_start().len());
        if let Some((header, _)) = content.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            section = header.replace('"', "").split_whitespace().collect::<Vec<_>>().join(" ");
            sections.entry(section.clone()).or_default();
            parent = None;
        } else if let Some((name, value)) = content.split_once('=').filter(|_| !content.starts_with(['#', ';'])) {
            let (mut name, value) = (name.trim().to_ascii_lowercase(), value.trim());
            match &parent {
                Some((parent, depth)) if indent > *depth => name = format!("{parent}.{name}"),
                _ => parent = value.is_empty().then(|| (name.clone(), indent)),
            }
            if !value.is_empty() {
                sections.entry(section.clone()).or_default().insert(name, value.to_owned());
            }
        }
    }
    sections
}

fn read(environment: &Environment, variable: &str, usual: &str) -> Result<BTreeMap<String, Section>> {
    let given = environment.get(variable).unwrap_or(usual);
    let path = match (given.strip_prefix("~/"), environment.get("HOME")) {
        (Some(rest), Some(home)) => Path::new(home).join(rest),
        _ => given.into(),
    };
    match std::fs::read(&path) {
        Ok(bytes) => Ok(parse(&String::from_utf8_lossy(&bytes))),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(BTreeMap::new()),
        // A container often runs under a home folder that is not its user's.
        Err(_) if !environment.has_any(&[variable, "AWS_PROFILE"]) => Ok(BTreeMap::new()),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Fills in from the profile what the variables leave open.
pub fn apply(environment: &mut Environment) -> Result<()> {
    let name = environment.get("AWS_PROFILE").or(environment.get("AWS_DEFAULT_PROFILE"));
    let name = name.unwrap_or("default").to_owned();
    let config = read(environment, "AWS_CONFIG_FILE", "~/.aws/config")?;
    let credentials = read(environment, "AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")?;
    let plain_default = config.get("default").filter(|_| name == "default");
    let sections = [plain_default, config.get(&format!("profile {name}")), credentials.get(&name)];
    ensure!(
        name == "default" || sections.iter().any(Option::is_some),
        "AWS_PROFILE is `{name}`, but neither AWS's credentials file nor its config file has such a profile"
    );
    let profile: Section = sections.into_iter().flatten().flat_map(Section::clone).collect();

    environment.fill("AWS_DEFAULT_REGION", profile.get("region"));
    environment.fill("AWS_CA_BUNDLE", profile.get("ca_bundle"));
    if !environment.has_any(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]) {
        let services = profile.get("services").and_then(|name| config.get(&format!("services {name}")));
        let for_s3 = services.unwrap_or(&profile).get("s3.endpoint_url");
        environment.fill("AWS_ENDPOINT_URL", for_s3.or(profile.get("endpoint_url")));
    }
    let is_decided =
        environment.has_any(&["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_WEB_IDENTITY_TOKEN_FILE"]);
    if is_decided || environment.is_on("AWS_SKIP_SIGNATURE") {
        return Ok(());
    }
    take_credentials(environment, &name, &profile)
}

fn take_credentials(environment: &mut Environment, name: &str, profile: &Section) -> Result<()> {
    let has = |setting: &str| profile.contains_key(setting);
    let settings = if has("web_identity_token_file") {
        ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN", "AWS_ROLE_SESSION_NAME"]
    } else if has("aws_access_key_id") && !has("role_arn") {
        ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
    } else {
        // Going on would act under the machine's identity, which is not the one that was asked for.
        let unsupported = ["role_arn", "sso_session", "sso_start_url", "credential_process", "login_session"];
        let Some(setting) = unsupported.into_iter().find(|setting| has(setting)) else { return Ok(()) };
        bail!(
            "the AWS profile `{name}` uses `{setting}`, which is not supported. First run: \
             eval \"$(aws configure export-credentials --profile {name} --format env)\""
        );
    };
    for variable in settings {
        let setting = variable.to_ascii_lowercase();
        environment.set(variable, profile.get(&setting).or_else(|| profile.get(&setting["aws_".len()..])));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "[default]\nregion = eu-west-1\n\n[profile lab]\nregion=us-west-2\nservices = local\n\
        endpoint_url = http://127.0.0.1:1\n[services local]\nsqs =\n  endpoint_url = http://127.0.0.1:2\n\
        s3 =\n  endpoint_url = http://127.0.0.1:3\n[profile staff]\nsso_session = work\n";
    const CREDENTIALS: &str = "[default]\r\naws_access_key_id = plain\r\naws_secret_access_key = a=b\r\n\
        [lab] # ours\n; aws_access_key_id = old\nAWS_ACCESS_KEY_ID = lab\naws_secret_access_key = hush\n";

    fn applied(variables: &[(&str, &str)]) -> Result<[String; 5]> {
        let home = tempfile::tempdir()?;
        std::fs::create_dir(home.path().join(".aws"))?;
        std::fs::write(home.path().join(".aws/config"), CONFIG)?;
        std::fs::write(home.path().join(".aws/credentials"), CREDENTIALS)?;
        let mut environment: Environment = variables.iter().copied().collect();
        environment.fill("HOME", home.path().to_str());
        apply(&mut environment)?;
        let names = ["ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "DEFAULT_REGION", "ENDPOINT_URL"];
        Ok(names.map(|name| environment.get(&format!("AWS_{name}")).unwrap_or_default().to_owned()))
    }

    #[test]
    fn a_profile_gives_keys_region_and_endpoint() {
        assert_eq!(applied(&[]).unwrap(), ["plain", "a=b", "", "eu-west-1", ""]);
        let lab = applied(&[("AWS_PROFILE", "lab"), ("AWS_SESSION_TOKEN", "of other keys")]).unwrap();
        assert_eq!(lab, ["lab", "hush", "", "us-west-2", "http://127.0.0.1:3"]);
    }

    #[test]
    fn variables_come_before_the_profile() {
        let variables =
            [("AWS_PROFILE", "lab"), ("AWS_ACCESS_KEY_ID", "mine"), ("AWS_ENDPOINT_URL_S3", "http://[::1]")];
        assert_eq!(applied(&variables).unwrap(), ["mine", "", "", "us-west-2", ""]);
    }

    #[test]
    fn a_missing_or_unsupported_profile_is_refused() {
        assert!(applied(&[("AWS_PROFILE", "typo")]).unwrap_err().to_string().contains("such a profile"));
        assert!(applied(&[("AWS_PROFILE", "staff")]).unwrap_err().to_string().contains("export-credentials"));
    }
}

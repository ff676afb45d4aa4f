//! Reads the current context of kubeconfig files. What it cannot honour, it refuses.

use std::path::{Path, PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use keelson_api::yaml;
use serde_json::Value;

use super::settings::{Settings, Token};

const CREDENTIALS: &str = "use a client certificate or a token";
/// The part, the setting, and the remedy.
const UNSUPPORTED: [(&str, &str, &str); 10] = [
    ("cluster", "insecure-skip-tls-verify", "give the server's certificate-authority"),
    ("cluster", "proxy-url", "name a server that can be reached directly"),
    ("user", "exec", CREDENTIALS),
    ("user", "auth-provider", CREDENTIALS),
    ("user", "username", CREDENTIALS),
    ("user", "password", CREDENTIALS),
    ("user", "as", "use that user's own credentials"),
    ("user", "as-uid", "use that user's own credentials"),
    ("user", "as-groups", "use that user's own credentials"),
    ("user", "as-user-extra", "use that user's own credentials"),
];

#[derive(Debug, thiserror::Error)]
#[error("cannot use the kubeconfig {paths}: {fault}")]
pub struct KubeconfigError {
    paths: String,
    fault: String,
}

struct File<'a> {
    content: Value,
    /// The paths in it are relative to this.
    folder: &'a Path,
}

/// As in kubectl, the first file to set the current context, or to have an entry of some name, decides it.
pub fn load(paths: &[&Path]) -> Result<Settings, KubeconfigError> {
    let failure = |paths: &[&Path], fault| {
        let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        KubeconfigError { paths: paths.join(":"), fault }
    };
    let files = paths.iter().map(|path| read(path).map_err(|fault| failure(&[path], fault)));
    current(&files.collect::<Result<Vec<_>, _>>()?).map_err(|fault| failure(paths, fault))
}

fn read(path: &Path) -> Result<File<'_>, String> {
    let text = std::fs::read(path).map_err(|error| error.to_string())?;
    let documents = yaml::documents(&text).map_err(|error| error.to_string())?;
    let content =
        serde_json::from_str(documents.first().map_or("{}", String::as_str)).map_err(|error| error.to_string())?;
    Ok(File { content, folder: path.parent().unwrap_or(path) })
}

fn current(files: &[File<'_>]) -> Result<Settings, String> {
    let current = files.iter().find_map(|file| setting(&file.content, "current-context"));
    let current = current.ok_or("it has no current-context; run kubectl config use-context")?;
    let (context, _) = entry(files, "context", current)?;
    let (cluster, cluster_folder) = entry(files, "cluster", setting(context, "cluster").unwrap_or_default())?;
    let (user, user_folder) =
        setting(context, "user").map_or(Ok((&Value::Null, cluster_folder)), |name| entry(files, "user", name))?;
    for (part, name, remedy) in UNSUPPORTED {
        let value = &(if part == "user" { user } else { cluster })[name];
        if !value.is_null() && value != false && value != "" {
            return Err(format!("the {part}'s {name} is not supported; {remedy}"));
        }
    }

    let address = setting(cluster, "server").unwrap_or_default().parse()?;
    let token_file = setting(user, "tokenFile").map(|file| Token::File(user_folder.join(file)));
    let token = token_file.or_else(|| setting(user, "token").map(|token| Token::Given(token.into())));
    let trusted = pem(cluster, "certificate-authority", cluster_folder)?;
    let trusted =
        trusted.ok_or("the cluster has no certificate-authority; add one, since the system's are not used")?;
    let identity = match (pem(user, "client-certificate", user_folder)?, pem(user, "client-key", user_folder)?) {
        (Some(chain), Some(key)) => Some([chain, key].join(&b'\n')),
        (None, None) => None,
        _ => return Err("the user needs both a client-certificate and a client-key, or neither".into()),
    };
    let (authority_pem, name) = (String::from_utf8_lossy(&trusted), setting(cluster, "tls-server-name"));
    let namespace = setting(context, "namespace").map(String::from);
    Ok(Settings { namespace, ..Settings::new(address, name, &authority_pem, identity.as_deref(), token)? })
}

fn setting<'a>(part: &'a Value, name: &str) -> Option<&'a str> {
    part[name].as_str().filter(|text| !text.is_empty())
}

/// The entry, and the folder of its file.
fn entry<'a>(files: &'a [File<'_>], part: &str, name: &str) -> Result<(&'a Value, &'a Path), String> {
    let in_file = |file: &'a File<'_>| {
        let found = file.content[format!("{part}s")].as_array()?.iter().find(|entry| entry["name"] == name)?;
        Some((&found[part], file.folder))
    };
    files.iter().find_map(in_file).ok_or_else(|| format!("it has no {part} {name:?}"))
}

/// The PEM that is embedded as `NAME-data`, or else in the file `NAME`.
fn pem(part: &Value, name: &str, folder: &Path) -> Result<Option<Vec<u8>>, String> {
    if let Some(data) = setting(part, &format!("{name}-data")) {
        let data: String = data.split_whitespace().collect();
        return BASE64_STANDARD.decode(data).map(Some).map_err(|error| format!("{name}-data is not base64: {error}"));
    }
    let read = |path: PathBuf| {
        std::fs::read(&path).map_err(|error| format!("cannot read the {name} {}: {error}", path.display()))
    };
    setting(part, name).map(|file| read(folder.join(file))).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_is_named() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("empty.crt"), "").unwrap();
        let fault_in = |text: &str| {
            std::fs::write(folder.path().join("config"), text).unwrap();
            load(&[&folder.path().join("config")]).err().unwrap().fault
        };
        let check = |cluster: &str, user: &str, fault: &str| {
            let text = format!(
                "{{current-context: x, contexts: [{{name: x, context: {{cluster: c, user: u}}}}],
                  clusters: [{{name: c, cluster: {{{cluster}}}}}], users: [{{name: u, user: {{{user}}}}}]}}"
            );
            let found = fault_in(&text);
            assert!(found.contains(fault), "{found}");
        };
        check("server: 'http://a'", "", "is not a URL such as https://");
        check("server: 'https://a', insecure-skip-tls-verify: true", "", "insecure-skip-tls-verify is not supported");
        check("server: 'https://a'", "exec: {command: x}", "exec is not supported; use a client certificate");
        check("server: 'https://[::1]:1', insecure-skip-tls-verify: false", "", "has no certificate-authority");
        check("server: 'https://a', certificate-authority-data: '!'", "", "is not base64");
        check("server: 'https://a', certificate-authority: absent.crt", "", "cannot read the certificate-authority");
        check("server: 'https://a', certificate-authority: empty.crt", "", "holds no certificate");
        assert!(fault_in("[1]").contains("no current-context"));
        assert!(fault_in("current-context: x").contains("no context \"x\""));
    }
}

//! What a store's URL says. No error repeats any of it, since it may hold a password.

use std::sync::Arc;
use std::time::Duration;

use onceward::store::StoreError;
use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

const LEASE: Duration = Duration::from_secs(10);
const LEASES: std::ops::RangeInclusive<Duration> = Duration::from_millis(500)..=Duration::from_secs(3600);
const OWN_PARAMETERS: [&str; 5] = ["schema", "lease", "failover", "sslmode", "sslrootcert"];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Settings {
    pub config: Config,
    pub tls: MakeRustlsConnect,
    /// Quoted.
    pub schema: String,
    pub lease: Duration,
    /// Whether the URL declares that a failover loses no acknowledged commit.
    pub is_failover_synchronous: bool,
}

/// Whether a store is named by a PostgreSQL URL, rather than by a folder.
pub fn is_url(store: &str) -> bool {
    store
        .trim()
        .split_once("://")
        .is_some_and(|(scheme, _)| matches!(&*scheme.to_lowercase(), "postgres" | "postgresql"))
}

/// Whether a store's name is meant for a database, even if it is no valid URL: it has a scheme or a `password=`.
/// Such a name must not become a directory's, since errors and logs would then show its password.
pub fn is_connection_string(store: &str) -> bool {
    store.contains("://") || has_parameter(store, "password")
}

/// Whether `text` contains `NAME=`, in any case or percent-encoding.
fn has_parameter(text: &str, name: &str) -> bool {
    let text = percent_decode_str(text).decode_utf8_lossy().to_lowercase();
    text.split(name).skip(1).any(|rest| rest.trim_start().starts_with('='))
}

/// A URL's part before its parameters, and each of those. A password may have a `?` in it.
fn split(url: &str) -> (&str, impl Iterator<Item = &str>) {
    let start = url.match_indices('?').find(|&(at, _)| Some(at) > url.rfind('@'));
    let (base, query) = start.map_or((url, ""), |(at, _)| (&url[..at], &url[at + 1..]));
    (base, query.split('&').filter(|pair| !pair.is_empty()))
}

fn join<'a>(base: &str, parameters: impl Iterator<Item = &'a str>) -> String {
    parameters
        .enumerate()
        .fold(base.into(), |url, (at, pair)| format!("{url}{}{pair}", if at == 0 { '?' } else { '&' }))
}

/// A store's name as it may be shown. A directory's name stays as it is.
pub fn without_password(store: &str) -> String {
    if !is_connection_string(store) {
        return store.into();
    }
    let (base, parameters) = split(store);
    let (scheme, rest) = base.split_once("://").unwrap_or(("", base));
    let rest = rest
        .rsplit_once('@')
        .map_or(rest.into(), |(who, place)| format!("{}@{place}", who.split(':').next().unwrap_or_default()));
    let url = join(&format!("{scheme}://{rest}"), parameters.filter(|pair| !has_parameter(pair, "password")));
    if has_parameter(&url, "password") { "[invalid connection string]".into() } else { url }
}

fn wrong(problem: impl std::fmt::Display) -> StoreError {
    StoreError::Unfit(format!("the store's URL cannot be used: {problem}"))
}

fn is_local(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => {
            name == "localhost" || name.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
        }
        Host::Unix(_) => true,
    }
}

fn tls(is_used: bool, roots: Option<&str>) -> Result<ClientConfig, Box<dyn std::error::Error>> {
    let builder =
        ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?;
    let mut trusted = RootCertStore::empty();
    match roots.filter(|&path| path != "system") {
        None if is_used => return Ok(builder.with_platform_verifier()?.with_no_client_auth()),
        None => {}
        Some(path) => CertificateDer::pem_file_iter(path)?
            .try_for_each(|root| Ok::<_, Box<dyn std::error::Error>>(trusted.add(root?)?))?,
    }
    Ok(builder.with_root_certificates(trusted).with_no_client_auth())
}

impl Settings {
    pub fn parse(url: &str) -> Result<Self, StoreError> {
        let (base, parameters) = split(url.trim());
        let is_own = |pair: &&str| pair.split('=').next().is_some_and(|name| OWN_PARAMETERS.contains(&name));
        let (own, others): (Vec<&str>, Vec<&str>) = parameters.partition(is_own);
        if let Some(name) = own.iter().find(|pair| !pair.contains('=')) {
            return Err(wrong(format!("the parameter `{name}` has no value")));
        }
        let own = |name: &str| {
            own.iter().find_map(|pair| {
                Some(percent_decode_str(pair.strip_prefix(name)?.strip_prefix('=')?).decode_utf8_lossy())
            })
        };
        let rest = base
            .split_once("://")
            .filter(|_| is_url(url))
            .ok_or_else(|| wrong("it does not start with postgres://"))?
            .1;
        // With more than one, a part of the password would be taken for the host, and be sent to a name server.
        let has_misplaced_parameter = |name| {
            rest.contains(&format!("{name}="))
                || rest.split_once('?').is_some_and(|(_, query)| has_parameter(query, name))
        };
        if rest.matches('@').count() > 1 || ["password", "user"].into_iter().any(has_misplaced_parameter) {
            return Err(wrong("write an `@` in the password, or in a parameter, as %40"));
        }
        let parsed = join(&format!("postgres://{rest}"), others.into_iter()).parse::<Config>();
        let mut config = parsed.map_err(|_| {
            wrong(
                "it is not postgres://USER:PASSWORD@HOST:PORT/DATABASE, or has a parameter that is not known",
            )
        })?;
        if config.get_hosts().is_empty() {
            config.host("localhost");
        }
        if let (None, Some(password)) = (config.get_password(), std::env::var_os("PGPASSWORD")) {
            config.password(password.into_encoded_bytes());
        }
        let roots = own("sslrootcert");
        let is_encrypted = match own("sslmode").as_deref() {
            Some("disable") => false,
            Some("require" | "verify-ca" | "verify-full") => true,
            None | Some("prefer") => roots.is_some() || !config.get_hosts().iter().all(is_local),
            Some(_) => return Err(wrong("`sslmode` is disable, prefer, require, verify-ca or verify-full")),
        };
        let lease = match own("lease").map(|text| humantime::parse_duration(&text)) {
            None => LEASE,
            Some(Ok(lease)) if LEASES.contains(&lease) => lease,
            Some(_) => return Err(wrong("`lease` is a duration from 500ms to 1h")),
        };
        let is_failover_synchronous = match own("failover").as_deref() {
            None | Some("asynchronous") => false,
            Some("synchronous") => true,
            Some(_) => return Err(wrong("`failover` is synchronous or asynchronous")),
        };
        let schema = own("schema").unwrap_or("onceward".into()).into_owned();
        if !(1..=63).contains(&schema.len())
            || !schema.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        {
            return Err(wrong("`schema` is up to 63 of a to z, 0 to 9 and _"));
        }
        config.ssl_mode(if is_encrypted { SslMode::Require } else { SslMode::Disable });
        // A standby would answer reads with stale data.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.connect_timeout(*config.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT));
        config
            .keepalives_idle(lease.max(Duration::from_secs(1)))
            .tcp_user_timeout(lease.max(CONNECT_TIMEOUT));
        if config.get_application_name().is_none() {
            config.application_name("onceward");
        }
        let tls = tls(is_encrypted, roots.as_deref())
            .map_err(|error| wrong(format!("its certificates: {error}")))?;
        Ok(Self {
            config,
            tls: MakeRustlsConnect::new(tls),
            schema: format!("\"{schema}\""),
            lease,
            is_failover_synchronous,
        })
    }
}
